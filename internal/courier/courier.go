// Package courier takes messages to the sessions that are HTTP endpoints:
// webhooks and SOAP subscribers.
package courier
