/* The record layer of a session that uses checksums or TLS. */
#ifndef MGI_NET_RECORDS_H
#define MGI_NET_RECORDS_H

#include "net/session.h"

/* Records are buffered, so that one system call moves many. */
#define MGI_RECORD_BUFFER_BYTES 139264U

/* A position in a list of segments. */
typedef struct mgi_segment_cursor {
    const struct iovec *at, *end;
    size_t offset, bytes; /* Within the current segment, and within the whole list. */
} mgi_segment_cursor_t;

static inline struct iovec mgi_segment_rest(const mgi_segment_cursor_t *cursor)
{
    return (struct iovec){(char *)cursor->at->iov_base + cursor->offset,
                          cursor->at->iov_len - cursor->offset};
}

static inline void mgi_segment_advance(mgi_segment_cursor_t *cursor, size_t bytes)
{
    cursor->bytes += bytes;
    if ((cursor->offset += bytes) == cursor->at->iov_len) {
        cursor->at++;
        cursor->offset = 0;
    }
}

typedef struct mgi_record_buffer {
    size_t start, end;
    char bytes[MGI_RECORD_BUFFER_BYTES];
} mgi_record_buffer_t;

typedef struct mgi_records mgi_records_t;

/* MGI_AGAIN means that the output buffer is full, or the socket empty. */
typedef struct mgi_records_ops {
    mgi_status_t (*handshake)(mgi_records_t *records);
    mgi_status_t (*seal)(mgi_records_t *records, mgi_segment_cursor_t *from);
    mgi_status_t (*unseal)(mgi_records_t *records, mgi_segment_cursor_t *to);
    bool (*has_input)(const mgi_records_t *records);
    void (*destroy)(mgi_records_t *records);
} mgi_records_ops_t;

/* The base of the checksum and TLS structs. */
struct mgi_records {
    const mgi_records_ops_t *ops;
    int socket;
    bool is_open;
    mgi_record_buffer_t output;
};

/* Returns NULL if out of memory. The buffers are not touched, so their pages cost nothing yet. */
mgi_records_t *mgi_records_new(size_t bytes, const mgi_records_ops_t *ops, int socket);

/* Logs the corruption, and returns MGI_ERR_PEER. */
mgi_status_t mgi_records_fail_corrupt(const mgi_records_t *records, const char *how);

mgi_status_t mgi_checksum_start(int socket, mgi_records_t **out);
mgi_status_t mgi_tls_start(int socket, bool is_client, const mgi_key_t *key, mgi_records_t **out);

/* TLS takes new keys after this many records. Tests lower it. */
extern uint64_t mgi_tls_records_each_key;

#endif
