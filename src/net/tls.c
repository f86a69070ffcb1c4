/*
 * TLS 1.3 with a pre-shared key, plus an ephemeral key exchange for forward secrecy. There are no
 * certificates: the listener presents none, and the client trusts none.
 */
#include "base/numbers.h"
#include "net/records.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <string.h>

#define READ_AHEAD_BYTES 131072U

/* A record's header and tag, and a key update before it. */
#define RECORD_OVERHEAD_BYTES 256U

/* RFC 8446, section 5.5, allows 2^24.5 with AES-GCM. */
uint64_t mgi_tls_records_each_key = UINT64_C(1) << 23;

typedef struct tls {
    mgi_records_t base;
    SSL *ssl;
    mgi_key_t key;
    uint64_t records_under_key;
} tls_t;

static SSL_CTX *context;
static BIO_METHOD *to_output;

static int write_output(BIO *bio, const char *data, size_t bytes, size_t *written)
{
    mgi_record_buffer_t *output = BIO_get_data(bio);
    if (bytes > sizeof(output->bytes) - output->end)
        return 0;
    memcpy(output->bytes + output->end, data, bytes);
    output->end += *written = bytes;
    return 1;
}

static long control_output(BIO *bio, int command, long number, void *argument)
{
    (void)bio;
    (void)number;
    (void)argument;
    return command == BIO_CTRL_FLUSH;
}

static int make_session(SSL *ssl, SSL_SESSION **session)
{
    static const unsigned char aes_128_gcm_sha256[] = {0x13, 0x01};
    const tls_t *self = SSL_get_app_data(ssl);
    const SSL_CIPHER *cipher = SSL_CIPHER_find(ssl, aes_128_gcm_sha256);
    if ((*session = SSL_SESSION_new()) && cipher &&
        SSL_SESSION_set1_master_key(*session, self->key.bytes, sizeof(self->key)) &&
        SSL_SESSION_set_cipher(*session, cipher) &&
        SSL_SESSION_set_protocol_version(*session, TLS1_3_VERSION))
        return 1;
    SSL_SESSION_free(*session);
    *session = NULL;
    return 0;
}

static int offer_key(SSL *ssl, const EVP_MD *digest, const unsigned char **identity, size_t *bytes,
                     SSL_SESSION **session)
{
    (void)digest;
    *identity = (const unsigned char *)"mgi";
    *bytes = strlen("mgi");
    return make_session(ssl, session);
}

static int find_key(SSL *ssl, const unsigned char *identity, size_t bytes, SSL_SESSION **session)
{
    (void)identity;
    (void)bytes;
    return make_session(ssl, session);
}

/* The context and the BIO method are never freed. */
static void make_context(void)
{
    SSL_CTX *made = SSL_CTX_new(TLS_method());
    to_output = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "mgi");
    if (!made || !to_output || !BIO_meth_set_write_ex(to_output, write_output) ||
        !BIO_meth_set_ctrl(to_output, control_output) ||
        !SSL_CTX_set_min_proto_version(made, TLS1_3_VERSION) ||
        !SSL_CTX_set_ciphersuites(made, "TLS_AES_128_GCM_SHA256") ||
        !SSL_CTX_set_num_tickets(made, 0)) {
        SSL_CTX_free(made);
        return;
    }
    SSL_CTX_set_psk_use_session_callback(made, offer_key);
    SSL_CTX_set_psk_find_session_callback(made, find_key);
    SSL_CTX_set_session_cache_mode(made, SSL_SESS_CACHE_OFF);
    SSL_CTX_clear_options(made, SSL_OP_ENABLE_MIDDLEBOX_COMPAT);
    SSL_CTX_set_read_ahead(made, 1);
    SSL_CTX_set_default_read_buffer_len(made, READ_AHEAD_BYTES);
    context = made;
}

static const char *take_reason(void)
{
    const char *reason = ERR_reason_error_string(ERR_peek_last_error());
    ERR_clear_error();
    return reason ? reason : "no reason is given";
}

static mgi_status_t status_of(tls_t *self, int result)
{
    const int cause = errno, error = SSL_get_error(self->ssl, result);
    if (error == SSL_ERROR_WANT_READ)
        return MGI_AGAIN;
    const char *reason = take_reason();
    if (error == SSL_ERROR_SSL && !BIO_eof(SSL_get_rbio(self->ssl)))
        return mgi_records_fail_corrupt(&self->base, reason);
    errno = cause;
    const bool has_failed =
        error == SSL_ERROR_SYSCALL && cause && cause != EAGAIN && cause != EINTR;
    return mgi_socket_status(has_failed ? -1 : 0);
}

/* SSL_get_error() would mistake an error left by the application for one of ours. */
static void clear_errors(void)
{
    if (ERR_peek_error())
        ERR_clear_error();
}

static mgi_status_t handshake(mgi_records_t *records)
{
    tls_t *self = (tls_t *)records;
    clear_errors();
    const int result = SSL_do_handshake(self->ssl);
    if (result != 1)
        return status_of(self, result);
    return SSL_session_reused(self->ssl) ? MGI_OK
                                         : mgi_fail(MGI_ERR_PEER, "it did not use the token's key");
}

static mgi_status_t seal(mgi_records_t *records, mgi_segment_cursor_t *from)
{
    tls_t *self = (tls_t *)records;
    const struct iovec rest = mgi_segment_rest(from);
    size_t bytes = mgi_min(rest.iov_len, SSL3_RT_MAX_PLAIN_LENGTH);
    if (sizeof(records->output.bytes) - records->output.end < bytes + RECORD_OVERHEAD_BYTES)
        return MGI_AGAIN;
    clear_errors();
    if (++self->records_under_key > mgi_tls_records_each_key &&
        SSL_key_update(self->ssl, SSL_KEY_UPDATE_NOT_REQUESTED))
        self->records_under_key = 0;
    if (!SSL_write_ex(self->ssl, rest.iov_base, bytes, &bytes))
        return mgi_fail(MGI_ERR_PEER, "OpenSSL cannot encrypt (%s)", take_reason());
    mgi_segment_advance(from, bytes);
    return MGI_OK;
}

static mgi_status_t unseal(mgi_records_t *records, mgi_segment_cursor_t *to)
{
    tls_t *self = (tls_t *)records;
    const struct iovec rest = mgi_segment_rest(to);
    size_t bytes;
    clear_errors();
    if (!SSL_read_ex(self->ssl, rest.iov_base, rest.iov_len, &bytes))
        return status_of(self, 0);
    mgi_segment_advance(to, bytes);
    return MGI_OK;
}

static bool has_input(const mgi_records_t *records)
{
    return SSL_has_pending(((const tls_t *)records)->ssl);
}

static void destroy(mgi_records_t *records)
{
    tls_t *self = (tls_t *)records;
    SSL_free(self->ssl);
    OPENSSL_cleanse(&self->key, sizeof(self->key));
}

mgi_status_t mgi_tls_start(int socket, bool is_client, const mgi_key_t *key, mgi_records_t **out)
{
    static const mgi_records_ops_t ops = {handshake, seal, unseal, has_input, destroy};
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_context);
    tls_t *self = (tls_t *)(*out = mgi_records_new(sizeof(*self), &ops, socket));
    if (!self)
        return MGI_ERR_NO_MEMORY;
    self->key = *key;
    self->records_under_key = 0;
    self->ssl = context ? SSL_new(context) : NULL;
    BIO *output = self->ssl ? BIO_new(to_output) : NULL;
    if (output) {
        BIO_set_data(output, &self->base.output);
        BIO_set_init(output, 1);
        SSL_set0_wbio(self->ssl, output);
    }
    if (!output || !SSL_set_rfd(self->ssl, socket) || !SSL_set_app_data(self->ssl, self))
        return mgi_fail(MGI_ERR_SYSTEM,
                        "OpenSSL cannot start TLS 1.3 (%s); check its configuration, or set "
                        "MGI_ENCRYPT=off on a network that you trust",
                        take_reason());
    SSL_set_verify(self->ssl, is_client ? SSL_VERIFY_PEER : SSL_VERIFY_NONE, NULL);
    (is_client ? SSL_set_connect_state : SSL_set_accept_state)(self->ssl);
    return MGI_OK;
}
