package report

import (
	"encoding/json"
	"fmt"
	"text/template"
	"text/template/parse"
)

const escapeFuncName = "_escapeInJSONString"

// executeTemplate renders t, which it modifies. If the result is JSON, the output
// of each action inside a string literal is escaped, so that both
// "{{ .Description }}" and {{ .Description | toJson }} are valid for any text.
func executeTemplate(t *template.Template, data any) ([]byte, error) {
	for _, defined := range t.Templates() {
		appendEscapeFunc(defined.Root)
	}
	var body jsonWriter
	err := t.Funcs(template.FuncMap{escapeFuncName: body.escapeValue}).Execute(&body, data)
	if err == nil && !json.Valid(body.text) {
		body = jsonWriter{}
		err = t.Funcs(template.FuncMap{escapeFuncName: func(value any) any { return value }}).Execute(&body, data)
	}
	return body.text, err
}

// appendEscapeFunc adds escapeFuncName to each pipeline that prints, as html/template adds its escapers.
func appendEscapeFunc(list *parse.ListNode) {
	if list == nil {
		return
	}
	for _, node := range list.Nodes {
		var branch parse.BranchNode
		switch node := node.(type) {
		case *parse.ActionNode:
			if len(node.Pipe.Decl) == 0 {
				node.Pipe.Cmds = append(node.Pipe.Cmds, &parse.CommandNode{NodeType: parse.NodeCommand, Args: []parse.Node{parse.NewIdentifier(escapeFuncName)}})
			}
		case *parse.IfNode:
			branch = node.BranchNode
		case *parse.RangeNode:
			branch = node.BranchNode
		case *parse.WithNode:
			branch = node.BranchNode
		}
		appendEscapeFunc(branch.List)
		appendEscapeFunc(branch.ElseList)
	}
}

// jsonWriter collects text, and tracks whether it ends inside a JSON string literal.
type jsonWriter struct {
	text                     []byte
	inString, afterBackslash bool
}

func (w *jsonWriter) Write(p []byte) (int, error) {
	for _, c := range p {
		if c == '"' && !w.afterBackslash {
			w.inString = !w.inString
		}
		w.afterBackslash = c == '\\' && !w.afterBackslash
	}
	w.text = append(w.text, p...)
	return len(p), nil
}

// escapeValue returns value as it must be written next. Text that is already
// valid in a string literal is unchanged, since the template may have escaped it.
func (w *jsonWriter) escapeValue(value any) any {
	text := fmt.Sprint(value)
	if !w.inString || json.Valid([]byte(`"`+text+`"`)) {
		return value
	}
	quoted, _ := json.Marshal(text) // A string cannot fail to encode.
	return string(quoted[1 : len(quoted)-1])
}
