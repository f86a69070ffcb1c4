/* Both ends of a new connection prove that they hold a key, and neither reveals it. */
#ifndef MGI_NET_HANDSHAKE_H
#define MGI_NET_HANDSHAKE_H

#include "net/frame.h"

#define MGI_HANDSHAKE_MS 5000

/* HMAC-SHA-256. With no `key` it is a digest, and turns a token into a key. */
mgi_status_t mgi_key_derive(const mgi_key_t *key, const void *data, size_t bytes, mgi_key_t *out);

mgi_status_t mgi_random(void *data, size_t bytes);

/* 128 random bits, in hexadecimal. */
typedef struct mgi_secret {
    char text[33];
} mgi_secret_t;

mgi_status_t mgi_secret_create(mgi_secret_t *secret);

/* What one end brings to a handshake. */
typedef struct mgi_credentials {
    mgi_key_t key;
    bool encrypts; /* Beyond loopback. Otherwise it asks only for a checksum. */
} mgi_credentials_t;

/* What a connection is for. It is all zeros for the controller. */
typedef struct mgi_hello {
    uint32_t from, to; /* Ranks. */
    uint32_t channel;  /* Whose memory a local socket passes; 0 for a rail. */
    char rail[56];     /* The network engine's to read. */
} mgi_hello_t;

typedef struct mgi_proof {
    mgi_key_t nonce;
    mgi_hello_t hello;
    uint32_t protection; /* The least that the caller accepts. */
    mgi_key_t signature;
} mgi_proof_t;

typedef struct mgi_welcome {
    uint32_t protection; /* That both will use. */
    mgi_key_t signature;
} mgi_welcome_t;

/*
 * MGI_ERR_DENIED if the other end is another user's, and either the socket is local or the key is
 * that of no token, which anyone has. A job's own key needs no such check: only its ranks know it.
 */
mgi_status_t mgi_check_user(int socket, const mgi_key_t *key);

/* The listener's side. Once a proof has passed, the welcome ends the handshake. */
mgi_status_t mgi_proof_check(const mgi_key_t *key, const mgi_key_t *challenge,
                             const mgi_proof_t *proof);
mgi_status_t mgi_welcome_send(mgi_session_t *session, const mgi_credentials_t *credentials,
                              const mgi_key_t *challenge, const mgi_proof_t *proof);

/* Connects and shakes hands. MGI_ERR_DENIED if the keys differ. */
mgi_status_t mgi_dial(const mgi_address_t *to, const mgi_credentials_t *credentials,
                      mgi_hello_t hello, mgi_wait_limit_t wait_limit, mgi_session_t *session);

/* The same, for a thread that cannot wait. Zero is one that is not under way. */
typedef struct mgi_dialling {
    enum { MGI_NOT_DIALLING, MGI_AWAITS_CONNECTION, MGI_AWAITS_CHALLENGE, MGI_AWAITS_WELCOME } step;
    mgi_session_t session;
    bool was_refused; /* Nothing listens there, or the listener takes the caller for lost. */
    uint64_t deadline;
    const mgi_address_t *to;
    const mgi_credentials_t *credentials;
    mgi_key_t challenge;
    mgi_proof_t proof;
} mgi_dialling_t;

/* `to` and `credentials` must last until it has ended. */
mgi_status_t mgi_dialling_begin(mgi_dialling_t *self, const mgi_address_t *to,
                                const mgi_address_t *from, const mgi_credentials_t *credentials,
                                mgi_hello_t hello, uint64_t deadline);

/* The session is closed while it goes on. Any other result ends it. */
mgi_status_t mgi_dialling_poll(mgi_dialling_t *self, mgi_session_t *session);

void mgi_dialling_cancel(mgi_dialling_t *self);

#endif
