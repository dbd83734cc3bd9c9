# Keys of aws-node-termination-handler's chart at their defaults, as a copy of its values brings them.
image: {repository: public.ecr.aws/aws-ec2/aws-node-termination-handler, tag: ""}
serviceAccount: {create: true, name: null}
terminationGracePeriodSeconds:
awsAccessKeyID:
awsSecretAccessKey:
queueURL: ""
probes: {httpGet: {path: /healthz, port: 8080}, initialDelaySeconds: 5, periodSeconds: 5}
serviceMonitor: {create: false, namespace: null, labels: {}, interval: 30s, sampleLimit: 5000}
podMonitor: {create: false, namespace: null, labels: {}, interval: 30s, sampleLimit: 5000}
enableSqsTerminationDraining: false
targetNodeOs: linux
instanceMetadataURL: ""
procUptimeFile: /proc/uptime
metadataTries: 3
useHostNetwork: true
dnsPolicy: ""
dnsConfig: {}
linuxDnsPolicy: ClusterFirstWithHostNet
windowsDnsPolicy: ClusterFirst
linuxPodLabels: {}
windowsPodLabels: {}
linuxPodAnnotations: {}
windowsPodAnnotations: {}
windowsNodeSelector: {}
linuxAffinity: {}
windowsAffinity: {}
linuxTolerations: []
windowsTolerations: []
resources: {}
affinity: {}
tolerations: []
