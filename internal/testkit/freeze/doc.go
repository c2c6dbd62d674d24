// Package freeze stops and resumes a process that a test has started.
package freeze
