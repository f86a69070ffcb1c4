/* The bytes of an authenticated socket: as they are, with a checksum, or inside TLS 1.3. */
#ifndef MGI_NET_SESSION_H
#define MGI_NET_SESSION_H

#include "net/socket.h"

#include <sys/uio.h>

/* Also a nonce, a digest or a signature. */
typedef struct mgi_key {
    unsigned char bytes[32];
} mgi_key_t;

/* Of two ends' wishes, the greater wins. */
typedef enum mgi_protection { MGI_PLAIN, MGI_CHECKSUM, MGI_TLS } mgi_protection_t;

/* It may be moved by assignment. One thread at a time uses it. */
typedef struct mgi_session {
    int socket;                  /* -1 if it is closed. */
    struct mgi_records *records; /* NULL if it is plain. */
} mgi_session_t;

#define MGI_NO_SESSION ((mgi_session_t){-1, NULL})

/* Both ends call it at the same place in the stream, with a key that is new for this socket. */
mgi_status_t mgi_session_protect(mgi_session_t *session, mgi_protection_t protection,
                                 bool is_caller, const mgi_key_t *key);

/* Accepts one that is closed. */
void mgi_session_close(mgi_session_t *session);

/*
 * These two never wait. Fewer bytes than were asked for mean that the socket is full, or empty, or
 * that the session is not open yet. Either carries TLS's handshake on, also with no segments. No
 * damaged byte is ever received: damage gives MGI_ERR_PEER, and ends the session. `bytes` also
 * counts those that came before a failure.
 */
mgi_status_t mgi_session_send(mgi_session_t *session, const struct iovec *segments, size_t count,
                              size_t *bytes);
mgi_status_t mgi_session_receive(mgi_session_t *session, const struct iovec *segments, size_t count,
                                 size_t *bytes);

bool mgi_session_is_open(const mgi_session_t *session);

/* Whether it holds bytes that another send would pass to the socket, or a receive would give. */
bool mgi_session_has_output(const mgi_session_t *session);
bool mgi_session_has_input(const mgi_session_t *session);

/* These wait. */
mgi_status_t mgi_session_write(mgi_session_t *session, const void *data, size_t bytes,
                               mgi_wait_limit_t wait_limit);
mgi_status_t mgi_session_read(mgi_session_t *session, void *data, size_t bytes,
                              mgi_wait_limit_t wait_limit);

#endif
