package job

// Streaming describes storage that moves a file as one ordered stream, as an FTP or HTTP server does.
// Such a stream has no check of its own, so a job compares digests once the file has arrived.
// The zero value describes storage with random access.
type Streaming struct {
	// Streams is how many transfers can be under way at once.
	Streams int `cbor:"1,keyasint"`
	// RangeReads says that a read can begin anywhere in a file.
	RangeReads bool `cbor:"2,keyasint,omitempty"`
	// Digest names the hash that the storage computes by itself, or is empty if there is none.
	Digest string `cbor:"3,keyasint,omitempty"`
	// RangeDigests says that it hashes any range, and not only whole files.
	RangeDigests bool `cbor:"4,keyasint,omitempty"`
	// OnePass says that a destination asks for each byte once, and for a digest only if the file has a ChangeStamp. Any sender can serve that.
	OnePass bool `cbor:"-"`
}

// NeedsFeature reports whether a sender must know of storage that streams, to serve this destination.
func (s Streaming) NeedsFeature() bool { return s.Streams > 0 && !s.OnePass }
