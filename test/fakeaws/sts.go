package fakeaws

import (
	"net/url"
	"time"
)

// AssumedAccessKey is the access key that AssumeRoleWithWebIdentity returns.
const AssumedAccessKey = "assumed-role"

type xmlCredentials struct {
	AccessKeyID     string `xml:"AccessKeyId"`
	SecretAccessKey string
	SessionToken    string
	Expiration      time.Time
}

// assumeRole accepts any token but an empty one.
func assumeRole(params url.Values) (any, *Error) {
	if params.Get("RoleArn") == "" || params.Get("WebIdentityToken") == "" {
		return nil, newBadRequestError("ValidationError", "RoleArn and WebIdentityToken must not be empty")
	}
	return struct {
		Credentials xmlCredentials `xml:"AssumeRoleWithWebIdentityResult>Credentials"`
	}{xmlCredentials{AssumedAccessKey, "assumed-secret", "assumed-session", time.Now().Add(time.Hour).UTC().Truncate(time.Second)}}, nil
}
