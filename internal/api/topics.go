package api

// A Publication is a message that an operator publishes.
type Publication struct {
	Topic   string `json:"topic"`
	Payload string `json:"payload"`
	// QoS is 1 unless given.
	QoS    *byte `json:"qos,omitempty"`
	Retain bool  `json:"retain,omitempty"`
	// From is the client by whose tags it is routed.
	From string `json:"from,omitempty"`
}

// A Sample is what a watched filter has matched since the sample before.
type Sample struct {
	Items []Latest `json:"items"`
	// Omitted counts the messages on topics past MaxSampleTopics.
	Omitted int `json:"omitted,omitempty"`
}

// MaxSampleTopics bounds Sample.Items.
const MaxSampleTopics = 500

// Latest is the last of Count messages on a topic.
type Latest struct {
	Topic string `json:"topic"`
	// Payload and Size are as in a Message.
	Payload []byte `json:"payload"`
	Size    int    `json:"size"`
	Count   int    `json:"count"`
}
