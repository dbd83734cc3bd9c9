# How `make image` builds the image. ko makes the binary the entrypoint, which
# HyperShift and aws-node-termination-handler's chart need: they set no command.

# The base supplies the CA certificates.
defaultBaseImage: gcr.io/distroless/static:nonroot
defaultPlatforms:
  - linux/amd64
  - linux/arm64
defaultLdflags:
  - -s -w -X main.version={{.Env.VERSION}}
