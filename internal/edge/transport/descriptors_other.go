//go:build !unix

package transport

import "net"

// Sockets and files do not share a small limit here.
func (*Server) sparingDescriptors(l net.Listener) net.Listener { return l }
