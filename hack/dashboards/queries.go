package main

import "fmt"

// installationSelector limits a series to the installations that the variables select.
const installationSelector = `{job="spotdrain", cluster=~"$cluster", namespace=~"$namespace"}`

// The functions below build PromQL. Each takes a metric's name without its
// prefix, and the labels to keep as a comma-separated list.

func selectSeries(metric string) string { return "spotdrain_" + metric + installationSelector }

// queryTotal returns a counter's increase over the dashboard's time range.
// Rounding hides the fractions that increase extrapolates.
func queryTotal(counter, by string) string { return queryTotalOf(selectSeries(counter), by) }

func queryTotalOf(selector, by string) string {
	return fmt.Sprintf("round(sum by (%s) (increase(%s[$__range])))", by, selector)
}

// queryRecoveryTime returns the 90th percentile over the dashboard's time range. The comparison drops a NaN.
func queryRecoveryTime(by string) string {
	return fmt.Sprintf("histogram_quantile(0.9, sum by (le, %s) (increase(%s[$__range]))) >= 0", by, selectSeries("recovery_duration_seconds_bucket"))
}

// queryRatePerMinute returns a counter's recent rate.
func queryRatePerMinute(counter, by string) string {
	return fmt.Sprintf("60 * sum by (%s) (rate(%s[$__rate_interval]))", by, selectSeries(counter))
}

// queryPeak returns a gauge's maximum in each step of a graph. A drain lasts
// seconds, and would otherwise fall between the steps of a long time range.
func queryPeak(gauge, by string) string {
	return fmt.Sprintf("max by (%s) (max_over_time(%s[$__rate_interval]))", by, selectSeries(gauge))
}

// queryQuantile returns a histogram's recent q-quantile.
func queryQuantile(q float64, histogram string) string {
	return fmt.Sprintf("histogram_quantile(%g, sum by (le) (rate(%s[$__rate_interval])))", q, selectSeries(histogram+"_bucket"))
}

// queryMinMargin returns the lower bound of the lowest deadline margin bucket
// with an observation in window. Quantile 0 would select the first bucket even
// if it were empty. The comparison drops the NaN of a window with no drain.
func queryMinMargin(window, by string) string {
	return fmt.Sprintf("floor(histogram_quantile(1e-9, sum by (le, %s) (increase(%s[%s])))) >= 0",
		by, selectSeries("deadline_margin_seconds_bucket"), window)
}

// queryPollAge returns the time since any replica last polled the queue successfully.
func queryPollAge(by string) string {
	return fmt.Sprintf("time() - max by (%s) (%s)", by, selectSeries("queue_last_poll_timestamp_seconds"))
}
