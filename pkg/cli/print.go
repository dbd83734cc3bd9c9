package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"unicode"

	"github.com/mitchellh/go-wordwrap"
)

// lineWidth is the most characters in a line of text.
const lineWidth = 80

type Result interface{ writeText(*text) }

type Printer struct {
	Out    io.Writer
	AsJSON bool
}

// Print writes a result. Text from the cluster cannot move the cursor in either format.
func (p Printer) Print(r Result) error {
	if p.AsJSON {
		encoded, err := json.MarshalIndent(r, "", "  ")
		if err == nil {
			_, err = fmt.Fprintln(p.Out, Sanitize(string(encoded)))
		}
		return err
	}
	var t text
	r.writeText(&t)
	_, err := io.WriteString(p.Out, t.String())
	return err
}

// text builds output that fits lineWidth.
type text struct{ strings.Builder }

// addLine adds a paragraph.
func (t *text) addLine(paragraph string) { t.addParagraph("", paragraph) }

// addIndented adds paragraphs under the previous line.
func (t *text) addIndented(paragraphs ...string) {
	for _, paragraph := range paragraphs {
		t.addParagraph("  ", paragraph)
	}
}

// addParagraph adds prefix and a paragraph, whose later lines are indented to its start.
func (t *text) addParagraph(prefix, paragraph string) {
	width := lineWidth - len(prefix)
	wrapped := wordwrap.WrapString(Sanitize(strings.ReplaceAll(paragraph, "\n", " ")), uint(width)) //nolint:gosec // Every prefix is short.
	for line := range strings.SplitSeq(wrapped, "\n") {
		// A word that is longer than a line, such as an ARN, is split.
		for rest := []rune(line); ; prefix = strings.Repeat(" ", len(prefix)) {
			count := min(len(rest), width)
			t.WriteString(strings.TrimRight(prefix+string(rest[:count]), " ") + "\n")
			if rest = rest[count:]; len(rest) == 0 {
				break
			}
		}
		prefix = strings.Repeat(" ", len(prefix))
	}
}

// addRow adds cells in columns of the given widths. A cell that is too long ends in an ellipsis.
func (t *text) addRow(widths []int, cells ...string) {
	var row strings.Builder
	for i, cell := range cells {
		fmt.Fprintf(&row, "%-*s  ", widths[i], truncateText(cell, widths[i]))
	}
	t.addLine(strings.TrimRight(row.String(), " "))
}

func truncateText(text string, maxLength int) string {
	if runes := []rune(text); len(runes) > maxLength {
		return string(runes[:maxLength-1]) + "…"
	}
	return text
}

// Sanitize replaces everything but printable characters and line feeds.
func Sanitize(text string) string {
	return strings.Map(func(r rune) rune {
		if r == '\n' || unicode.IsPrint(r) {
			return r
		}
		return unicode.ReplacementChar
	}, text)
}
