package heirmq

// WithDisk puts the data folder on another file system.
func WithDisk(fs disk) Option { return func(b *Broker) { b.disk = fs } }
