#include "net/handshake.h"

#include "base/thread.h"
#include "net/owner.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

typedef enum purpose { FOR_PROOF = 'C', FOR_WELCOME = 'L', FOR_SESSION = 'S' } purpose_t;

mgi_status_t mgi_key_derive(const mgi_key_t *key, const void *data, size_t bytes, mgi_key_t *out)
{
    static const mgi_key_t none;
    /*
     * This is MGI's first use of OpenSSL, whose exit handler would free what network threads use.
     */
    OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL);
    if (HMAC(EVP_sha256(), key ? key : &none, sizeof(none), data, bytes, out->bytes, NULL))
        return MGI_OK;
    return mgi_fail(MGI_ERR_SYSTEM, "OpenSSL cannot compute HMAC-SHA-256; check its configuration");
}

mgi_status_t mgi_random(void *data, size_t bytes)
{
    if (getentropy(data, bytes) == 0)
        return MGI_OK;
    return mgi_fail(MGI_ERR_SYSTEM, "the system gives no random bytes: %s", strerror(errno));
}

mgi_status_t mgi_secret_create(mgi_secret_t *secret)
{
    unsigned char bytes[sizeof(secret->text) / 2];
    MGI_TRY(mgi_random(bytes, sizeof(bytes)));
    for (size_t i = 0; i < sizeof(bytes); i++)
        snprintf(secret->text + 2 * i, 3, "%02x", bytes[i]);
    return MGI_OK;
}

static mgi_status_t sign(const mgi_key_t *key, purpose_t purpose, const mgi_key_t *challenge,
                         const mgi_proof_t *proof, uint32_t protection, mgi_key_t *signature)
{
    const struct {
        uint32_t purpose;
        mgi_key_t challenge, nonce;
        mgi_hello_t hello;
        uint32_t protection;
    } text = {purpose, *challenge, proof->nonce, proof->hello, protection};
    return mgi_key_derive(key, &text, sizeof(text), signature);
}

static mgi_status_t verify(const mgi_key_t *key, purpose_t purpose, const mgi_key_t *challenge,
                           const mgi_proof_t *proof, uint32_t protection,
                           const mgi_key_t *signature)
{
    mgi_key_t expected;
    MGI_TRY(sign(key, purpose, challenge, proof, protection, &expected));
    if (CRYPTO_memcmp(&expected, signature, sizeof(expected)) == 0 &&
        protection >= proof->protection && protection <= MGI_TLS)
        return MGI_OK;
    return mgi_fail(MGI_ERR_DENIED, "the token is wrong; give both sides the same MGI_TOKEN");
}

static mgi_protection_t min_protection(int socket, const mgi_credentials_t *credentials)
{
    mgi_address_t far = {.length = sizeof(far.local)};
    if (getpeername(socket, &far.any, &far.length) == 0 && mgi_address_is_private(&far))
        return MGI_PLAIN;
    return credentials->encrypts ? MGI_TLS : MGI_CHECKSUM;
}

static mgi_status_t protect(mgi_session_t *session, const mgi_key_t *key,
                            const mgi_key_t *challenge, const mgi_proof_t *proof,
                            uint32_t protection, bool is_client)
{
    mgi_key_t own_key = {{0}};
    if (protection == MGI_TLS)
        MGI_TRY(sign(key, FOR_SESSION, challenge, proof, protection, &own_key));
    const mgi_status_t status = mgi_session_protect(session, protection, is_client, &own_key);
    OPENSSL_cleanse(&own_key, sizeof(own_key));
    return status;
}

mgi_status_t mgi_proof_check(const mgi_key_t *key, const mgi_key_t *challenge,
                             const mgi_proof_t *proof)
{
    return verify(key, FOR_PROOF, challenge, proof, proof->protection, &proof->signature);
}

mgi_status_t mgi_welcome_send(mgi_session_t *session, const mgi_credentials_t *credentials,
                              const mgi_key_t *challenge, const mgi_proof_t *proof)
{
    const uint32_t own = min_protection(session->socket, credentials);
    mgi_welcome_t welcome = {own > proof->protection ? own : proof->protection, {{0}}};
    MGI_TRY(sign(&credentials->key, FOR_WELCOME, challenge, proof, welcome.protection,
                 &welcome.signature));
    MGI_TRY(mgi_frame_send(
        session, (mgi_frame_t){MGI_OP_WELCOME, (char *)&welcome, sizeof(welcome)}, MGI_AT_ONCE));
    return protect(session, &credentials->key, challenge, proof, welcome.protection, false);
}

mgi_status_t mgi_check_user(int socket, const mgi_key_t *key)
{
    int family = 0;
    socklen_t bytes = sizeof(family);
    mgi_key_t tokenless;
    uid_t user = 0;
    getsockopt(socket, SOL_SOCKET, SO_DOMAIN, &family, &bytes);
    MGI_TRY(mgi_key_derive(NULL, "", 0, &tokenless));
    if (family != AF_UNIX && CRYPTO_memcmp(key, &tokenless, sizeof(*key)) != 0)
        return MGI_OK;
    MGI_TRY(mgi_socket_peer_user(socket, &user));
    if (user == geteuid())
        return MGI_OK;
    return mgi_fail(MGI_ERR_DENIED, "one end is another user's (%u and %u), and %s", (unsigned)user,
                    (unsigned)geteuid(),
                    family == AF_UNIX
                        ? "a local socket serves its own user only; choose another MGI_JOB"
                        : "with no token a port serves its own user only; choose another port, "
                          "or give both the same MGI_TOKEN");
}

static mgi_status_t receive_step(mgi_connect_attempt_t *self, mgi_opcode_t opcode,
                                 mgi_wait_limit_t wait_limit, void *body, size_t bytes)
{
    mgi_pool_t pool = {0};
    mgi_frame_t frame = {0};
    mgi_status_t status = mgi_frame_receive(&self->session, &pool, bytes, wait_limit, &frame);
    self->was_refused = frame.opcode == MGI_OP_ERROR && status == MGI_ERR_PEER;
    if (status == MGI_OK && (frame.opcode != opcode || frame.bytes != bytes))
        status = mgi_fail(MGI_ERR_UNSUPPORTED, "it does not speak MGI's protocol; check the port");
    if (status == MGI_OK)
        memcpy(body, frame.body, bytes);
    mgi_pool_release(&pool);
    return status;
}

static mgi_status_t fail_attempt(mgi_connect_attempt_t *self, mgi_status_t status)
{
    mgi_connect_cancel(self);
    return mgi_fail(status, "%s: %s", mgi_address_format(self->to).text, mgi_last_error());
}

static mgi_status_t begin(mgi_connect_attempt_t *self, const mgi_address_t *to,
                          const mgi_address_t *from, const mgi_credentials_t *credentials,
                          mgi_hello_t hello, uint64_t deadline, mgi_wait_limit_t wait_limit)
{
    int error = 0;
    *self = (mgi_connect_attempt_t){MGI_AWAITS_CONNECTION, MGI_NO_SESSION,      false, deadline, to,
                                    credentials,           .proof.hello = hello};
    mgi_status_t status = mgi_random(&self->proof.nonce, sizeof(self->proof.nonce));
    if (status == MGI_OK)
        status = mgi_socket_begin(to, from, wait_limit, &self->session.socket, &error);
    self->was_refused = error == ECONNREFUSED;
    return status == MGI_OK ? MGI_OK : fail_attempt(self, status);
}

mgi_status_t mgi_connect_begin(mgi_connect_attempt_t *self, const mgi_address_t *to,
                               const mgi_address_t *from, const mgi_credentials_t *credentials,
                               mgi_hello_t hello, uint64_t deadline)
{
    return begin(self, to, from, credentials, hello, deadline, MGI_AT_ONCE);
}

static mgi_status_t check_connection(mgi_connect_attempt_t *self)
{
    const int error = mgi_socket_error(self->session.socket);
    self->was_refused = error == ECONNREFUSED;
    return error ? mgi_fail(MGI_ERR_PEER, "%s", strerror(error)) : MGI_OK;
}

static mgi_status_t handle_frame(mgi_connect_attempt_t *self, mgi_wait_limit_t wait_limit)
{
    const mgi_key_t *key = &self->credentials->key;
    mgi_proof_t *proof = &self->proof;
    mgi_welcome_t welcome;
    if (self->step == MGI_AWAITS_WELCOME) {
        MGI_TRY(receive_step(self, MGI_OP_WELCOME, wait_limit, &welcome, sizeof(welcome)));
        MGI_TRY(verify(key, FOR_WELCOME, &self->challenge, proof, welcome.protection,
                       &welcome.signature));
        return protect(&self->session, key, &self->challenge, proof, welcome.protection, true);
    }
    MGI_TRY(receive_step(self, MGI_OP_CHALLENGE, wait_limit, &self->challenge, sizeof(mgi_key_t)));
    /* A connection has no owner until it is accepted, so this cannot be checked earlier. */
    MGI_TRY(mgi_check_user(self->session.socket, key));
    proof->protection = min_protection(self->session.socket, self->credentials);
    MGI_TRY(sign(key, FOR_PROOF, &self->challenge, proof, proof->protection, &proof->signature));
    return mgi_frame_send(&self->session,
                          (mgi_frame_t){MGI_OP_PROOF, (char *)proof, sizeof(*proof)}, wait_limit);
}

/* A non-blocking read of a partial frame would lose the bytes that it had read. */
static bool has_partial_frame(int socket)
{
    struct {
        mgi_frame_header_t header;
        mgi_error_body_t longest;
    } frame;
    const ssize_t got = recv(socket, &frame, sizeof(frame), MSG_PEEK);
    return got > 0 && ((size_t)got < sizeof(frame.header) ||
                       (frame.header.bytes <= sizeof(frame.longest) &&
                        (size_t)got < sizeof(frame.header) + frame.header.bytes));
}

/* Advances the handshake as far as `wait_limit` allows. */
static mgi_status_t advance(mgi_connect_attempt_t *self, mgi_wait_limit_t wait_limit,
                            mgi_session_t *session)
{
    for (*session = MGI_NO_SESSION; self->step <= MGI_AWAITS_WELCOME; self->step++) {
        const bool is_connected = self->step != MGI_AWAITS_CONNECTION;
        mgi_status_t status =
            mgi_socket_wait(self->session.socket, is_connected ? POLLIN : POLLOUT, wait_limit);
        if (status == MGI_OK && is_connected && !wait_limit.deadline &&
            has_partial_frame(self->session.socket))
            status = mgi_fail(MGI_ERR_TIMEOUT, "it did not answer in time");
        if (status == MGI_ERR_TIMEOUT && mgi_now() < self->deadline)
            return MGI_OK;
        if (status == MGI_OK)
            status = is_connected ? handle_frame(self, wait_limit) : check_connection(self);
        if (self->step == MGI_AWAITS_CHALLENGE && status == MGI_ERR_SYSTEM) {
            fail_attempt(self, status); /* The listener is out of descriptors. */
            return mgi_shortage_record();
        }
        if (status != MGI_OK)
            return fail_attempt(self, status);
    }
    *session = self->session;
    self->step = MGI_NOT_CONNECTING;
    return MGI_OK;
}

mgi_status_t mgi_connect_poll(mgi_connect_attempt_t *self, mgi_session_t *session)
{
    return advance(self, MGI_AT_ONCE, session);
}

void mgi_connect_cancel(mgi_connect_attempt_t *self)
{
    if (self->step != MGI_NOT_CONNECTING)
        mgi_session_close(&self->session);
    self->step = MGI_NOT_CONNECTING;
}

mgi_status_t mgi_connect(const mgi_address_t *to, const mgi_credentials_t *credentials,
                         mgi_hello_t hello, mgi_wait_limit_t wait_limit, mgi_session_t *session)
{
    mgi_connect_attempt_t attempt;
    *session = MGI_NO_SESSION;
    MGI_TRY(begin(&attempt, to, NULL, credentials, hello, wait_limit.deadline, wait_limit));
    return advance(&attempt, wait_limit, session);
}
