/*
 * A WS-ReliableMessaging peer on gSOAP's plugin, which does all of the protocol.
 *
 *   peer send    1.1|1.2 URL COUNT   publishes readings in one sequence
 *   peer consume 1.1|1.2 URL TOPICS  subscribes, and prints what it is sent
 */
#include "soapH.h"
#include "wsrm.nsmap"
#include "wsaapi.h"
#include "wsrmapi.h"

#define ACTIONS "http://docs.oasis-open.org/wsn/bw-2/"
#define DIALECTS "http://docs.oasis-open.org/wsn/t-1/TopicExpression/"

static void check(struct soap *soap, int error, const char *step)
{
	if (error == SOAP_OK)
		return;
	fprintf(stderr, "%s: ", step);
	soap_print_fault(soap, stderr);
	exit(1);
}

static struct soap *new_context(void)
{
	struct soap *soap = soap_new1(SOAP_C_UTFSTRING);
	soap->connect_timeout = soap->send_timeout = soap->recv_timeout = 20;
	soap_register_plugin(soap, soap_wsa);
	soap_register_plugin(soap, soap_wsrm);
	return soap;
}

/* The plugin keeps each message for a resend until it has been acknowledged. */
static int unacknowledged(soap_wsrm_sequence_handle sequence)
{
	int count = 0;
#ifdef SOAP_WSRM_FAST_ALLOC
	for (ULONG64 i = 0; sequence->messages && i < sequence->num; i++)
		count += sequence->messages[i] != NULL;
#else
	for (struct soap_wsrm_message *m = sequence->messages; m; m = m->next)
		count++;
#endif
	return count;
}

static void send_readings(const char *url, int count)
{
	const char *action = ACTIONS "NotificationConsumer/Notify";
	struct soap *soap = new_context();
	soap_wsrm_sequence_handle sequence;
	check(soap, soap_wsrm_create_offer(soap, url, NULL, NULL, 600000, NoDiscard, soap_wsa_rand_uuid(soap), &sequence), "create");

	for (int serial = 1; serial <= count; serial++) {
		struct plant__Reading reading = {serial, "heir:celsius"};
		struct wsnt__Holder holder = {{"plant:boiler/heat", DIALECTS "Concrete"}, {&reading, NULL, NULL}};
		check(soap, soap_wsrm_request_acks(soap, sequence, NULL, action), "number");
		check(soap, soap_send_wsnt__Notify(soap, url, action, holder), "notify");
		check(soap, soap_recv_empty_response(soap), "answer");
	}
	printf("unacknowledged before the close: %d\n", unacknowledged(sequence));
	check(soap, soap_wsrm_resend(soap, sequence, 0, 0), "resend");
	check(soap, soap_wsrm_close(soap, sequence, NULL), "close");
	printf("unacknowledged after the close: %d\n", unacknowledged(sequence));
	check(soap, soap_wsrm_terminate(soap, sequence, NULL), "terminate");
}

static void consume(const char *url, char *topics)
{
	struct soap *server = new_context(), *client = new_context();
	struct sockaddr_in bound;
	socklen_t size = sizeof bound;
	char address[64];
	check(server, !soap_valid_socket(soap_bind(server, "127.0.0.1", 0, 16)), "bind");
	getsockname(server->master, (struct sockaddr *)&bound, &size);
	snprintf(address, sizeof address, "http://127.0.0.1:%d/", ntohs(bound.sin_port));

	/* The test needs the port for the broker's allow-list, and says when that is done. */
	printf("listening at %s\n", address);
	getchar();

	wsa5__EndpointReferenceType consumer = {address};
	struct wsnt__Selection filter = {{topics, DIALECTS "Full"}};
	struct wsnt__SubscribeResponse response;
	check(client, soap_call_wsnt__Subscribe(client, url, ACTIONS "NotificationProducer/SubscribeRequest", consumer, filter, &response), "subscribe");
	printf("subscribed as %s\n", response.SubscriptionReference.Address);

	while (soap_valid_socket(soap_accept(server))) {
		if (soap_serve(server) != SOAP_OK && server->error != SOAP_STOP)
			soap_print_fault(server, stderr);
		else if (server->action)
			printf("served %s\n", server->action);
		soap_end(server);
	}
}

int wsnt__Notify(struct soap *soap, struct wsnt__Holder holder)
{
	/* This refuses what is in no sequence, and drops repeats and all after a gap. */
	if (soap_wsrm_check_send_empty_response(soap))
		return soap->error;
	struct xsd__base64Binary *binary = holder.Message.heir__Binary;
	printf("message %s %s\n", holder.Topic.__item, binary ? soap_s2hex(soap, binary->__ptr, NULL, binary->__size) : holder.Message.heir__Text);
	return SOAP_OK;
}

int wsnt__Subscribe(struct soap *soap, wsa5__EndpointReferenceType consumer, struct wsnt__Selection filter, struct wsnt__SubscribeResponse *response)
{
	return soap_sender_fault(soap, "this is a consumer", NULL);
}

int SOAP_ENV__Fault(struct soap *soap, char *code, char *text, char *actor, struct SOAP_ENV__Detail *detail,
	struct SOAP_ENV__Code *code12, struct SOAP_ENV__Reason *reason, char *node, char *role, struct SOAP_ENV__Detail *detail12)
{
	return soap_send_empty_response(soap, 202);
}

int main(int count, char **arguments)
{
	if (count != 5)
		return 2;
	setvbuf(stdout, NULL, _IOLBF, 0);
	if (strcmp(arguments[2], "1.1") == 0) {
		namespaces[0].ns = "http://schemas.xmlsoap.org/soap/envelope/";
		namespaces[1].ns = "http://schemas.xmlsoap.org/soap/encoding/";
	}
	if (strcmp(arguments[1], "send") == 0)
		send_readings(arguments[3], atoi(arguments[4]));
	else
		consume(arguments[3], arguments[4]);
	return 0;
}
