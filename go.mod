module github.com/heirmq/heirmq

go 1.26.0
