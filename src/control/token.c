#include "control/token.h"

#include "base/file.h"
#include "base/settings.h"

#include <stdio.h>
#include <string.h>

/* A shorter token could be guessed offline from one recorded handshake. */
#define MIN_STRONG_BYTES 16

/* Pasting may leave invisible blanks around a token, so they are stripped. */
static const char *trim(const char *text, size_t *bytes)
{
    text += strspn(text, " \t");
    for (*bytes = strlen(text); *bytes && strchr(" \t", text[*bytes - 1]);)
        --*bytes;
    return text;
}

static mgi_status_t read_token(mgi_pool_t *pool, char token[MGI_TOKEN_BYTES])
{
    const char *path = mgi_setting_text(&mgi_setting_table[MGI_SETTING_TOKEN_FILE]);
    const char *text = mgi_setting_text(&mgi_setting_table[MGI_SETTING_TOKEN]);
    size_t bytes = 0;
    if (text) {
        text = trim(text, &bytes);
        if (!bytes)
            return mgi_fail(MGI_ERR_INVALID,
                            "MGI_TOKEN has only blanks; give a secret, or unset it");
    } else if (path) {
        char *content;
        MGI_TRY_AT(mgi_file_read(pool, path, &content, &bytes), "%s", "MGI_TOKEN_FILE");
        content += strncmp(content, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
        content[strcspn(content, "\r\n")] = '\0';
        text = trim(content, &bytes);
        if (!bytes)
            return mgi_fail(MGI_ERR_INVALID, "MGI_TOKEN_FILE: the first line of %s is empty", path);
    }
    if (bytes >= MGI_TOKEN_BYTES)
        return mgi_fail(MGI_ERR_INVALID, "the token has over %d bytes; shorten it",
                        MGI_TOKEN_BYTES - 1);
    snprintf(token, MGI_TOKEN_BYTES, "%.*s", (int)bytes, text ? text : "");
    return MGI_OK;
}

mgi_status_t mgi_token_read(char token[MGI_TOKEN_BYTES])
{
    mgi_pool_t pool = {0};
    const mgi_status_t status = read_token(&pool, token);
    mgi_pool_release(&pool);
    return status;
}

bool mgi_token_is_strong(const char *token)
{
    return strlen(token) >= MIN_STRONG_BYTES;
}

mgi_status_t mgi_token_require(const char *token, const char *what)
{
    if (mgi_token_is_strong(token))
        return MGI_OK;
    return mgi_fail(MGI_ERR_DENIED,
                    "%s goes beyond loopback, so it needs a token of at least %d bytes%s; set "
                    "MGI_TOKEN or MGI_TOKEN_FILE to one secret on every host, such as the output "
                    "of `openssl rand -hex 32`",
                    what, MIN_STRONG_BYTES, *token ? ", and this one is shorter" : "");
}
