package tlsconfig

import "github.com/heirmq/heirmq/internal/access/agreement"

// AddDigests adds one for the clients' authorities, and one for what they have revoked. A
// list that is issued anew with the same entries changes nothing. The server's own
// certificate has none, since each node may have another. s may be nil.
func (s *Server) AddDigests(to agreement.Digests) {
	if s == nil || s.clients == nil {
		return
	}
	var authorities, revoked []string
	for _, authority := range s.clients.authorities {
		authorities = append(authorities, string(authority.Raw))
	}
	to[agreement.ClientCA] = agreement.Digest(authorities)
	for _, list := range s.clients.revoked {
		for serial := range list.serials {
			revoked = append(revoked, serial+" "+list.issuer)
		}
	}
	if len(revoked) > 0 {
		to[agreement.CRL] = agreement.Digest(revoked)
	}
}
