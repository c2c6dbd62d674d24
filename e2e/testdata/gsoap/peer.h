// The messages that peer.c uses, as input for gSOAP's soapcpp2.

#import "soap12.h"
#import "wsrm.h"

//gsoap wsnt schema namespace: http://docs.oasis-open.org/wsn/b-2
//gsoap wsnt schema elementForm: qualified
//gsoap wsnt service style: document
//gsoap wsnt service encoding: literal
//gsoap heir schema namespace: urn:heirmq:soap
//gsoap plant schema namespace: urn:example:plant
//gsoap plant schema elementForm: qualified

struct wsnt__Expression {
	char *__item;
	@char *Dialect;
};

struct plant__Reading {
	int serial;
	_QName unit;
};

struct xsd__base64Binary {
	unsigned char *__ptr;
	int __size;
};

struct wsnt__Content {
	struct plant__Reading *plant__reading 0;
	char *heir__Text 0;
	struct xsd__base64Binary *heir__Binary 0;
};

struct wsnt__Holder {
	struct wsnt__Expression Topic;
	struct wsnt__Content Message;
};

struct wsnt__Selection {
	struct wsnt__Expression TopicExpression;
};

int wsnt__Notify(struct wsnt__Holder NotificationMessage, void);

int wsnt__Subscribe(wsa5__EndpointReferenceType ConsumerReference, struct wsnt__Selection Filter,
	struct wsnt__SubscribeResponse { wsa5__EndpointReferenceType SubscriptionReference; } *response);
