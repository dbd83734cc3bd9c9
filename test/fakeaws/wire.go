package fakeaws

import (
	"encoding/json"
	"encoding/xml"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
)

var serviceByJSONTarget = map[string]string{"AmazonSQS": "sqs", "AWSEvents": "events", "TrentService": "kms"}

func usesJSON(action Action) bool {
	return slices.Contains([]string{"sqs", "events", "kms"}, action.getService())
}

// The other services take a form and respond in XML, and the
// form's API version identifies the service.
var serviceByVersion = map[string]string{
	"2016-11-15": "ec2",
	"2011-01-01": "autoscaling",
	"2011-06-15": "sts",
}

// legacyCodes are the codes that SQS errors had before its JSON protocol. It still
// sends them in a header, and the SDKs report those.
var legacyCodes = map[string]string{
	"QueueDoesNotExist":            "AWS.SimpleQueueService.NonExistentQueue",
	"EmptyBatchRequest":            "AWS.SimpleQueueService.EmptyBatchRequest",
	"TooManyEntriesInBatchRequest": "AWS.SimpleQueueService.TooManyEntriesInBatchRequest",
	"BatchEntryIdsNotDistinct":     "AWS.SimpleQueueService.BatchEntryIdsNotDistinct",
}

// Error is an error response.
type Error struct {
	Status  int `xml:"-"`
	Code    string
	Message string
}

func newBadRequestError(code, format string, args ...any) *Error {
	return &Error{Status: http.StatusBadRequest, Code: code, Message: fmt.Sprintf(format, args...)}
}

func parseCall(header http.Header, body []byte) (Call, error) {
	call := Call{Time: time.Now()}
	_, credential, _ := strings.Cut(header.Get("Authorization"), "Credential=")
	call.AccessKey, _, _ = strings.Cut(credential, "/")
	if target, operation, ok := strings.Cut(header.Get("X-Amz-Target"), "."); ok {
		call.Action = Action(serviceByJSONTarget[target] + ":" + operation)
		return call, nil
	}
	params, err := url.ParseQuery(string(body))
	if err != nil {
		return Call{}, fmt.Errorf("parse form: %w", err)
	}
	call.Params = params
	call.Action = Action(serviceByVersion[params.Get("Version")] + ":" + params.Get("Action"))
	return call, nil
}

// getListParam reads the form's prefix.1, prefix.2 and so on.
func getListParam(params url.Values, prefix string) []string {
	var values []string
	for {
		value, ok := params[fmt.Sprintf("%s.%d", prefix, len(values)+1)]
		if !ok {
			return values
		}
		values = append(values, value[0])
	}
}

func writeResult(w http.ResponseWriter, action Action, result any) {
	if usesJSON(action) {
		writeJSON(w, http.StatusOK, result)
		return
	}
	writeXML(w, http.StatusOK, action.getOperation()+"Response", result)
}

func writeError(w http.ResponseWriter, action Action, e *Error) {
	switch action.getService() {
	case "sqs", "events", "kms":
		if legacy, ok := legacyCodes[e.Code]; ok {
			w.Header().Set("X-Amzn-Query-Error", legacy+";Sender")
		}
		writeJSON(w, e.Status, map[string]string{"__type": "com.amazonaws.sqs#" + e.Code, "message": e.Message})
	case "ec2":
		writeXML(w, e.Status, "Response", struct {
			Error *Error `xml:"Errors>Error"`
		}{e})
	default:
		writeXML(w, e.Status, "ErrorResponse", struct{ Error *Error }{e})
	}
}

func writeJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/x-amz-json-1.0")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // fails only if the client has disconnected
}

func writeXML(w http.ResponseWriter, status int, root string, body any) {
	w.Header().Set("Content-Type", "text/xml")
	w.WriteHeader(status)
	_ = xml.NewEncoder(w).EncodeElement(body, xml.StartElement{Name: xml.Name{Local: root}}) // fails only if the client has disconnected
}
