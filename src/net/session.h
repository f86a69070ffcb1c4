/* The byte stream of an authenticated socket: plain, checksummed, or encrypted with TLS 1.3. */
#ifndef MGI_NET_SESSION_H
#define MGI_NET_SESSION_H

#include "net/socket.h"

#include <sys/uio.h>

/* Also a nonce, a digest or a signature. */
typedef struct mgi_key {
    unsigned char bytes[32];
} mgi_key_t;

/* If the two ends ask for different levels, the stronger wins. */
typedef enum mgi_protection { MGI_PLAIN, MGI_CHECKSUM, MGI_TLS } mgi_protection_t;

/* May be moved by assignment. Not thread-safe. */
typedef struct mgi_session {
    int socket;                  /* -1 if it is closed. */
    struct mgi_records *records; /* NULL if it is plain. */
} mgi_session_t;

#define MGI_NO_SESSION ((mgi_session_t){-1, NULL})

/* Both ends must call this at the same point in the stream, with a key unique to this socket. */
mgi_status_t mgi_session_protect(mgi_session_t *session, mgi_protection_t protection,
                                 bool is_client, const mgi_key_t *key);

/* Accepts a closed session. */
void mgi_session_close(mgi_session_t *session);

/*
 * Non-blocking. A short count means that the socket is full (or empty), or that the session is not
 * open yet. Both calls advance the TLS handshake, even with no segments. Corrupt data is never
 * delivered: it returns MGI_ERR_PEER and ends the session. `bytes` is valid even on failure.
 */
mgi_status_t mgi_session_send(mgi_session_t *session, const struct iovec *segments, size_t count,
                              size_t *bytes);
mgi_status_t mgi_session_receive(mgi_session_t *session, const struct iovec *segments, size_t count,
                                 size_t *bytes);

bool mgi_session_is_open(const mgi_session_t *session);

/* Whether the session has buffered bytes left to send, or to receive. */
bool mgi_session_has_output(const mgi_session_t *session);
bool mgi_session_has_input(const mgi_session_t *session);

/* These block. */
mgi_status_t mgi_session_write(mgi_session_t *session, const void *data, size_t bytes,
                               mgi_wait_limit_t wait_limit);
mgi_status_t mgi_session_read(mgi_session_t *session, void *data, size_t bytes,
                              mgi_wait_limit_t wait_limit);

#endif
