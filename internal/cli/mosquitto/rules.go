package mosquitto

import (
	"cmp"
	"strings"
)

// A rule says how Mosquitto reads an option, and what becomes of it here.
type rule struct {
	scope scope
	form  form
	// effect and why are set for an option that HeirMQ has no setting for.
	effect Effect
	why    string
	// harmless is the value, if any, with which such an option asks for what
	// HeirMQ does anyway.
	harmless string
}

// A scope is what an option applies to.
type scope int

const (
	wholeBroker scope = iota
	oneListener
	// security is oneListener under per_listener_settings, and else wholeBroker.
	security
	oneBridge
)

type form int

const (
	unread form = iota
	aSwitch
	aNumber
	aPath
	someWords
	// someText is the whole rest of its line, and may be given only once.
	someText
)

const (
	noPlugins = "HeirMQ cannot stand in for this plugin, which may decide who gets in; see password-file, acl-file, login-hook-url and acl-hook-url"
	noPSK     = "there is no TLS with pre-shared keys"
	noEngines = "there are no TLS engines; the key must be a PEM file"
	ownIDs    = "the ids that the broker gives out have a form of their own"
	ownLog    = "the log goes to standard error, in the form that log-format chooses"
	ownStore  = "HeirMQ stores each change as it happens, in a folder of its own; the setting data names it"
	obsolete  = "it is from Mosquitto 1, and restricted nothing"

	bridgeCiphers = "a bridge's cipher suites cannot be chosen; it offers AES and ChaCha20 with forward secrecy"
	noLocalLogin  = "no login and no ACL applies to a broker's own bridge, in Mosquitto 2 too; its topics say what crosses"
	neverLazy     = "a bridge stays connected"
	ownPings      = "a bridge finds a dead link by its keep-alive"
)

var rules = map[string]rule{
	"plugin":        {form: someWords},
	"auth_plugin":   {form: someWords},
	"global_plugin": {form: someWords},
	"plugin_load":   {form: someWords},
	"plugin_use":    {form: someWords},

	"per_listener_settings": {form: aSwitch},
	"allow_anonymous":       {scope: security, form: aSwitch},
	"password_file":         {scope: security, form: aPath},
	"acl_file":              {scope: security, form: aPath},

	"listener":                 {scope: oneListener, form: someWords},
	"port":                     {form: aNumber},
	"bind_address":             {form: someWords},
	"protocol":                 {scope: oneListener, form: someWords},
	"socket_domain":            {scope: oneListener, form: someWords},
	"enable_proxy_protocol":    {scope: oneListener, form: aNumber},
	"listener_allow_anonymous": {scope: oneListener, form: aSwitch},
	"certfile":                 {scope: oneListener, form: aPath},
	"keyfile":                  {scope: oneListener, form: aPath},
	"cafile":                   {scope: oneListener, form: aPath},
	"crlfile":                  {scope: oneListener, form: aPath},
	"ciphers":                  {scope: oneListener, form: someWords},
	"tls_version":              {scope: oneListener, form: someWords},
	"require_certificate":      {scope: oneListener, form: aSwitch},
	"use_identity_as_username": {scope: oneListener, form: aSwitch},
	"max_connections":          {scope: oneListener, form: aNumber},
	"max_topic_alias":          {scope: oneListener, form: aNumber},

	"persistence":                  {form: aSwitch},
	"persistent_client_expiration": {form: someWords},
	"global_max_connections":       {form: aNumber},
	"global_max_clients":           {form: aNumber},
	"max_packet_size":              {form: aNumber},
	"message_size_limit":           {form: aNumber},
	"max_inflight_messages":        {form: aNumber},
	"max_keepalive":                {form: aNumber},
	"sys_interval":                 {form: aNumber},
	"log_type":                     {form: someWords},

	"clientid_prefixes":             {wholeBroker, unread, Closed, "client ids cannot be restricted, except by login-hook-url", ""},
	"psk_hint":                      {oneListener, unread, Closed, noPSK, ""},
	"mount_point":                   {oneListener, unread, Closed, "topics get no prefix, so its clients would reach everyone's", ""},
	"bind_interface":                {oneListener, unread, Closed, "a listener is bound to an address, not to an interface; put the interface's address in its URL", ""},
	"websockets_origin":             {oneListener, unread, Closed, "there is no list of origins for WebSocket clients", ""},
	"use_subject_as_username":       {oneListener, aSwitch, Closed, "a certificate's user is its CN, not its whole subject", "false"},
	"use_username_as_clientid":      {oneListener, aSwitch, Closed, "clients choose their own ids, so %c in an ACL would no longer be the user; write %u there", "false"},
	"proxy_protocol_v2_require_tls": {oneListener, aSwitch, Closed, "what a PROXY header says of TLS is not checked", "false"},

	"allow_zero_length_clientid": {security, aSwitch, Looser, "a client with no id is always given one", "true"},
	"check_retain_source":        {wholeBroker, aSwitch, Looser, "a retained message is served even if its publisher has since lost the right to write it", "false"},
	"retain_available":           {wholeBroker, aSwitch, Looser, "retained messages cannot be turned off", "true"},
	"accept_protocol_versions":   {oneListener, unread, Looser, "every listener takes MQTT 3.1, 3.1.1 and 5", ""},
	"max_qos":                    {oneListener, aNumber, Looser, "every QoS is allowed", "2"},
	"ciphers_tls1.3":             {oneListener, unread, Looser, "the ciphers of TLS 1.3 cannot be chosen; AES-GCM and ChaCha20 are accepted", ""},
	"max_queued_messages":        {wholeBroker, aNumber, Looser, "a queue is limited by its size, max-queue-size, and not by a count", "0"},
	"max_queued_bytes":           {wholeBroker, aNumber, Looser, noQueueLimit, "0"},
	"max_inflight_bytes":         {wholeBroker, aNumber, Looser, "up to 16 MiB may be in flight to a client", "0"},
	"memory_limit":               {wholeBroker, aNumber, Looser, "there is no limit on memory as a whole; the service manager can set one", "0"},
	"user":                       {wholeBroker, unread, Looser, "HeirMQ stays the user who starts it, so do not start it as root", ""},

	"include_dir":                     {wholeBroker, unread, Omitted, "Mosquitto too does not follow it in an included file", ""},
	"disable_client_cert_date_checks": {oneListener, aSwitch, Omitted, "a client whose certificate has expired is refused", "false"},
	"listener_auto_id_prefix":         {oneListener, unread, Omitted, ownIDs, ""},
	"max_topic_alias_broker":          {oneListener, aNumber, Omitted, "max-topic-aliases holds in both directions", ""},
	"enable_control_api":              {wholeBroker, aSwitch, Omitted, "topics under $CONTROL do nothing; the operators' server has an API", "false"},
	"retain_expiry_interval":          {wholeBroker, unread, Omitted, "an expired retained message is never served, and when it is removed cannot be set", ""},
	"packet_buffer_size":              {wholeBroker, unread, Omitted, "the sizes of buffers, and the limit on a WebSocket request's headers, are fixed", ""},
	"capath":                          {oneListener, unread, Omitted, "the clients' authorities must be in one file, tls-client-ca", ""},
	"dhparamfile":                     {oneListener, unread, Omitted, "key exchange needs no parameters", ""},
	"tls_engine":                      {oneListener, unread, Omitted, noEngines, ""},
	"tls_engine_kpass_sha1":           {oneListener, unread, Omitted, noEngines, ""},
	"tls_keyform":                     {oneListener, someWords, Omitted, noEngines, "pem"},
	"http_dir":                        {oneListener, unread, Omitted, "a WebSocket listener serves no files", ""},
	"psk_file":                        {security, unread, Omitted, noPSK, ""},
	"auto_id_prefix":                  {security, unread, Omitted, ownIDs, ""},
	"auth_plugin_deny_special_chars":  {wholeBroker, unread, Omitted, "it is for a plugin", ""},
	"allow_duplicate_messages":        {wholeBroker, aSwitch, Omitted, "a client whose filters overlap gets a message once; Mosquitto may send it for each filter", ""},
	"queue_qos0_messages":             {wholeBroker, aSwitch, Omitted, "QoS 0 is not queued for a client that is away", "false"},
	"upgrade_outgoing_qos":            {wholeBroker, aSwitch, Omitted, "a message's QoS is never raised", "false"},
	"set_tcp_nodelay":                 {wholeBroker, aSwitch, Omitted, "TCP_NODELAY is always on", "true"},
	"persistence_location":            {wholeBroker, unread, Omitted, ownStore, ""},
	"persistence_file":                {wholeBroker, unread, Omitted, ownStore, ""},
	"autosave_interval":               {wholeBroker, unread, Omitted, ownStore, ""},
	"autosave_on_changes":             {wholeBroker, unread, Omitted, ownStore, ""},
	"pid_file":                        {wholeBroker, unread, Omitted, "HeirMQ stays in the foreground, and writes no pid file", ""},
	"log_dest":                        {wholeBroker, someWords, Omitted, ownLog, "stderr"},
	"log_facility":                    {wholeBroker, unread, Omitted, ownLog, ""},
	"log_timestamp":                   {wholeBroker, aSwitch, Omitted, ownLog, "true"},
	"log_timestamp_format":            {wholeBroker, unread, Omitted, ownLog, ""},
	"connection_messages":             {wholeBroker, unread, Omitted, "log-level alone chooses what is logged", ""},
	"websockets_log_level":            {wholeBroker, unread, Omitted, "log-level alone chooses what is logged", ""},
	"websockets_headers_size":         {wholeBroker, unread, Omitted, "the limit on a WebSocket request's headers is fixed", ""},
	"retry_interval":                  {wholeBroker, unread, Omitted, obsolete, ""},
	"store_clean_interval":            {wholeBroker, unread, Omitted, obsolete, ""},

	"connection":                     {scope: oneBridge, form: someWords},
	"address":                        {scope: oneBridge, form: someWords},
	"topic":                          {scope: oneBridge, form: someWords},
	"bridge_protocol_version":        {scope: oneBridge, form: someWords},
	"bridge_tls_version":             {scope: oneBridge, form: someWords},
	"start_type":                     {scope: oneBridge, form: someWords},
	"restart_timeout":                {scope: oneBridge, form: someWords},
	"remote_clientid":                {scope: oneBridge, form: someText},
	"local_clientid":                 {scope: oneBridge, form: someText},
	"remote_username":                {scope: oneBridge, form: someText},
	"remote_password":                {scope: oneBridge, form: someText},
	"notification_topic":             {scope: oneBridge, form: someText},
	"bridge_bind_address":            {scope: oneBridge, form: someText},
	"bridge_alpn":                    {scope: oneBridge, form: someText},
	"cleansession":                   {scope: oneBridge, form: aSwitch},
	"local_cleansession":             {scope: oneBridge, form: aSwitch},
	"round_robin":                    {scope: oneBridge, form: aSwitch},
	"try_private":                    {scope: oneBridge, form: aSwitch},
	"notifications":                  {scope: oneBridge, form: aSwitch},
	"notifications_local_only":       {scope: oneBridge, form: aSwitch},
	"bridge_outgoing_retain":         {scope: oneBridge, form: aSwitch},
	"bridge_insecure":                {scope: oneBridge, form: aSwitch},
	"bridge_tls_use_os_certs":        {scope: oneBridge, form: aSwitch},
	"keepalive_interval":             {scope: oneBridge, form: aNumber},
	"bridge_max_packet_size":         {scope: oneBridge, form: aNumber},
	"bridge_session_expiry_interval": {scope: oneBridge, form: aNumber},
	"bridge_cafile":                  {scope: oneBridge, form: aPath},
	"bridge_capath":                  {scope: oneBridge, form: aPath},
	"bridge_certfile":                {scope: oneBridge, form: aPath},
	"bridge_keyfile":                 {scope: oneBridge, form: aPath},

	"bridge_psk":                 {oneBridge, unread, Unbridged, noPSK, ""},
	"bridge_identity":            {oneBridge, unread, Unbridged, noPSK, ""},
	"bridge_require_ocsp":        {oneBridge, aSwitch, Unbridged, "a bridge does not ask whether the other side's certificate is revoked", "false"},
	"bridge_ciphers":             {oneBridge, unread, Looser, bridgeCiphers, ""},
	"bridge_ciphers_tls1.3":      {oneBridge, unread, Looser, bridgeCiphers, ""},
	"bridge_receive_maximum":     {oneBridge, unread, Looser, "the other side may have 1,024 messages under way", ""},
	"bridge_attempt_unsubscribe": {oneBridge, aSwitch, Changed, "a bridge unsubscribes from the filters that you take out of its definition later, and from no others", ""},
	"local_username":             {oneBridge, unread, Omitted, noLocalLogin, ""},
	"local_password":             {oneBridge, unread, Omitted, noLocalLogin, ""},
	"idle_timeout":               {oneBridge, unread, Omitted, neverLazy, ""},
	"threshold":                  {oneBridge, unread, Omitted, neverLazy, ""},
	"bridge_max_topic_alias":     {oneBridge, aNumber, Omitted, "a bridge's topic aliases cannot be set", ""},
	"bridge_tcp_keepalive":       {oneBridge, unread, Omitted, ownPings, ""},
	"bridge_tcp_user_timeout":    {oneBridge, unread, Omitted, ownPings, ""},
	"bridge_reload_type":         {oneBridge, someWords, Omitted, "a bridge that a reload has changed connects again at once", "immediate"},
}

// noQueueLimit: no setting can stand for max_queued_bytes. A queue of small messages that is within
// it may be a hundred times as large by HeirMQ's count, and would be cut at the first start.
const noQueueLimit = "the disk bounds a persistent queue, since a limit would cut the restored ones; once they have drained, you can set " +
	"max-queue-size, which counts a message's topic, its properties and 64 bytes as well as its payload"

// synonyms gives the usual name of an option that has two.
var synonyms = map[string]string{
	"retained_persistence": "persistence", "maximum_qos": "max_qos",
	"addresses": "address", "clientid": "remote_clientid", "username": "remote_username", "password": "remote_password",
}

func ruleOf(name string) rule {
	if known, found := rules[cmp.Or(synonyms[name], name)]; found {
		return known
	}
	if strings.HasPrefix(name, "auth_opt_") || strings.HasPrefix(name, "plugin_opt_") {
		return rule{effect: Omitted, why: "it is for a plugin"}
	}
	return unknownRule
}

var unknownRule = rule{effect: Looser, why: "this option is unknown, so whatever it restricts is not restricted"}

// loses reports whether HeirMQ cannot do what o asks for.
func (r rule) loses(o option) bool {
	switch {
	case r.why == "" || r.harmless == "":
		return r.why != ""
	case r.form == aSwitch:
		return o.isOn() != (r.harmless == "true")
	}
	return o.word() != r.harmless
}
