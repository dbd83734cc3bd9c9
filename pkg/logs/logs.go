// Package logs sets up structured logging. Messages are constants and external
// text goes in fields, which both formats escape.
package logs

import (
	"io"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/spotdrain/spotdrain/pkg/notice"
)

// Logger writes one line for each change of state.
type Logger struct {
	*zap.Logger
	// RateLimited writes each message at most once a minute. It is for failures
	// that repeat for as long as an outage lasts.
	RateLimited *zap.Logger
	// Sampled writes each message at most a hundred times a minute. It is for
	// lines that external input can cause at any rate.
	Sampled *zap.Logger
}

// New returns a logger that writes to w.
func New(w io.Writer, level zapcore.Level, asJSON bool) Logger {
	config := zap.NewProductionEncoderConfig()
	config.TimeKey, config.MessageKey = "time", "message"
	config.EncodeTime, config.EncodeDuration = zapcore.ISO8601TimeEncoder, zapcore.StringDurationEncoder
	encoder := zapcore.NewConsoleEncoder(config)
	if asJSON {
		encoder = zapcore.NewJSONEncoder(config)
	}
	core := zapcore.NewCore(encoder, zapcore.Lock(zapcore.AddSync(w)), level)
	newSampledLogger := func(n int) *zap.Logger { return zap.New(zapcore.NewSamplerWithOptions(core, time.Minute, n, 0)) }
	return Logger{zap.New(core), newSampledLogger(1), newSampledLogger(100)}
}

func NewNop() Logger { return Logger{zap.NewNop(), zap.NewNop(), zap.NewNop()} }

// With returns a logger that adds fields to every line.
func (l Logger) With(fields ...zap.Field) Logger {
	return Logger{l.Logger.With(fields...), l.RateLimited.With(fields...), l.Sampled.With(fields...)}
}

// NewInstanceField returns the fields that name an instance and, unless it is empty, its Node.
func NewInstanceField(id notice.InstanceID, nodeName string) zap.Field {
	if nodeName == "" {
		return zap.String("instance", string(id))
	}
	return zap.Inline(zap.DictObject(zap.String("instance", string(id)), zap.String("node", nodeName)))
}

// NewDeadlineField returns the field for a deadline. It is omitted if deadline is zero.
func NewDeadlineField(deadline time.Time) zap.Field {
	if deadline.IsZero() {
		return zap.Skip()
	}
	return zap.Time("deadline", deadline)
}
