package delivery

import "testing"

func TestPolicyEvaluation(t *testing.T) {
	const (
		queue    = "arn:aws:sqs:us-east-1:123456789012:spotdrain"
		rule     = "arn:aws:events:us-east-1:123456789012:rule/spot"
		allow    = `{"Effect":"Allow","Principal":{"Service":"events.amazonaws.com"},"Action":"sqs:SendMessage","Resource":"` + queue + `"`
		denyAll  = `{"Effect":"Deny","Principal":"*","Action":"sqs:*","Resource":"*"`
		onlyRule = `,"Condition":{"ArnEquals":{"aws:SourceArn":`
	)
	for name, test := range map[string]struct {
		statements string
		expected   match
	}{
		"no statement":                     {`[]`, noMatch},
		"one statement, not in a list":     {allow + `}`, fullMatch},
		"lists, wildcards and letter case": {`[{"Effect":"Allow","Principal":{"Service":["sqs.amazonaws.com","events.amazonaws.com"]},"Action":["SQS:Send*"],"Resource":["arn:aws:sqs:*:spot?rain"]}]`, fullMatch},
		"everyone":                         {`{"Effect":"Allow","Principal":{"AWS":"*"},"Action":"*"}`, fullMatch},
		"only the account":                 {`{"Effect":"Allow","Principal":{"AWS":"arn:aws:iam::123456789012:root"},"Action":"sqs:*","Resource":"*"}`, noMatch},
		"another queue":                    {`{"Effect":"Allow","Principal":"*","Action":"sqs:*","Resource":"` + queue + `-old"}`, noMatch},
		"this rule":                        {allow + onlyRule + `["other","` + rule + `"]}}}`, fullMatch},
		"every rule":                       {allow + onlyRule + `"arn:aws:events:*:rule/*"}}}`, fullMatch},
		"another rule":                     {allow + onlyRule + `"` + rule + `-old"}}}`, noMatch},
		"this account":                     {allow + `,"Condition":{"StringEquals":{"AWS:SourceAccount":"123456789012"}}}`, fullMatch},
		"a wildcard that StringEquals does not expand": {allow + `,"Condition":{"StringEquals":{"aws:SourceAccount":"*"}}}`, noMatch},
		"an unknown condition key":                     {allow + `,"Condition":{"StringEquals":{"aws:SourceOrgID":"o-1"}}}`, maybeMatch},
		"a denial":                                     {`[` + allow + `},` + denyAll + `}]`, noMatch},
		"a denial of plain HTTP":                       {`[` + allow + `},` + denyAll + `,"Condition":{"Bool":{"aws:SecureTransport":false}}}]`, fullMatch},
		"a denial of other sources":                    {`[` + allow + `},` + denyAll + `,"Condition":{"ArnNotLikeIfExists":{"aws:SourceArn":"` + rule + `"}}}]`, fullMatch},
		"a denial under an unknown key":                {`[` + allow + `},` + denyAll + `,"Condition":{"StringNotEquals":{"aws:SourceVpce":"vpce-1"}}}]`, maybeMatch},
		"a denial with NotPrincipal":                   {`[` + allow + `},{"Effect":"Deny","NotPrincipal":{"AWS":"x"},"Action":"sqs:*"}]`, maybeMatch},
	} {
		p, err := parsePolicy(`{"Version":"2012-10-17","Statement":` + test.statements + `}`)
		if actual := p.evaluate(request{eventBridgeService, "sqs:SendMessage", queue, rule}); err != nil || actual != test.expected {
			t.Errorf("%s: got %d and error %v, expected %d", name, actual, err, test.expected)
		}
	}
}
