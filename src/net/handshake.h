/* Both ends of a new connection prove that they hold a key, and neither reveals it. */
#ifndef MGI_NET_HANDSHAKE_H
#define MGI_NET_HANDSHAKE_H

#include "net/frame.h"

#define MGI_HANDSHAKE_MS 5000

/* HMAC-SHA-256. With a NULL `key` it is a plain digest, which turns a token into a key. */
mgi_status_t mgi_key_derive(const mgi_key_t *key, const void *data, size_t bytes, mgi_key_t *out);

mgi_status_t mgi_random(void *data, size_t bytes);

/* 128 random bits, in hexadecimal. */
typedef struct mgi_secret {
    char text[33];
} mgi_secret_t;

mgi_status_t mgi_secret_create(mgi_secret_t *secret);

/* One end's inputs to a handshake. */
typedef struct mgi_credentials {
    mgi_key_t key;
    bool encrypts; /* Use TLS beyond loopback. If false, ask only for a checksum. */
} mgi_credentials_t;

/* Identifies a new connection. All zeros for a connection to the controller. */
typedef struct mgi_hello {
    uint32_t from, to; /* Ranks. */
    uint32_t channel;  /* The channel whose memory a local socket passes; 0 for a rail. */
    char rail[56];     /* Opaque here: the network engine's connect request. */
} mgi_hello_t;

typedef struct mgi_proof {
    mgi_key_t nonce;
    mgi_hello_t hello;
    uint32_t protection; /* The weakest that the client accepts. */
    mgi_key_t signature;
} mgi_proof_t;

typedef struct mgi_welcome {
    uint32_t protection; /* What both ends will use. */
    mgi_key_t signature;
} mgi_welcome_t;

/*
 * Returns MGI_ERR_DENIED if the peer belongs to another user, and either the socket is local or the
 * key comes from the empty token, which anyone can derive. A job's own key needs no such check,
 * since only its ranks know it.
 */
mgi_status_t mgi_check_user(int socket, const mgi_key_t *key);

/* The listener's side: check the client's proof, then send the welcome to end the handshake. */
mgi_status_t mgi_proof_check(const mgi_key_t *key, const mgi_key_t *challenge,
                             const mgi_proof_t *proof);
mgi_status_t mgi_welcome_send(mgi_session_t *session, const mgi_credentials_t *credentials,
                              const mgi_key_t *challenge, const mgi_proof_t *proof);

/* Connects and runs the handshake. Returns MGI_ERR_DENIED if the keys differ. */
mgi_status_t mgi_connect(const mgi_address_t *to, const mgi_credentials_t *credentials,
                         mgi_hello_t hello, mgi_wait_limit_t wait_limit, mgi_session_t *session);

/* The state of a non-blocking mgi_connect(). All zeros means that none is under way. */
typedef struct mgi_connect_attempt {
    enum {
        MGI_NOT_CONNECTING,
        MGI_AWAITS_CONNECTION,
        MGI_AWAITS_CHALLENGE,
        MGI_AWAITS_WELCOME
    } step;
    mgi_session_t session;
    bool was_refused; /* Nothing listens there, or the listener considers this rank lost. */
    uint64_t deadline;
    const mgi_address_t *to;
    const mgi_credentials_t *credentials;
    mgi_key_t challenge;
    mgi_proof_t proof;
} mgi_connect_attempt_t;

/* `to` and `credentials` must outlive the attempt. */
mgi_status_t mgi_connect_begin(mgi_connect_attempt_t *self, const mgi_address_t *to,
                               const mgi_address_t *from, const mgi_credentials_t *credentials,
                               mgi_hello_t hello, uint64_t deadline);

/* Returns MGI_OK and a closed session while in progress. Any other result ends the attempt. */
mgi_status_t mgi_connect_poll(mgi_connect_attempt_t *self, mgi_session_t *session);

void mgi_connect_cancel(mgi_connect_attempt_t *self);

#endif
