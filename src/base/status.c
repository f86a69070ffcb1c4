#include "base/status.h"

#include <stdio.h>
#include <string.h>

static _Thread_local char last_error[MGI_ERROR_BYTES];

const char *mgi_version(void)
{
    return MGI_VERSION;
}

const char *mgi_status_text(mgi_status_t status)
{
    switch (status) {
#define STATUS_CASE(name, value, text)                                                             \
    case name:                                                                                     \
        return text;
        MGI_STATUS_LIST(STATUS_CASE)
#undef STATUS_CASE
    }
    return "unknown status";
}

const char *mgi_last_error(void)
{
    return last_error;
}

void mgi_set_error(const char *format, ...)
{
    mgi_text_t text;
    mgi_text_clear(&text);
    va_list arguments;
    va_start(arguments, format);
    mgi_text_add_list(&text, format, arguments);
    va_end(arguments);
    mgi_error_restore(&text);
}

void mgi_text_clear(mgi_text_t *text)
{
    text->length = 0;
    text->data[0] = '\0';
}

void mgi_text_add_list(mgi_text_t *text, const char *format, va_list arguments)
{
    const size_t room = sizeof(text->data) - text->length;
    const int wanted = vsnprintf(text->data + text->length, room, format, arguments);
    if (wanted < 0) {
        text->data[text->length] = '\0';
    } else if ((size_t)wanted < room) {
        text->length += (size_t)wanted;
    } else {
        text->length = sizeof(text->data) - 1;
        memcpy(text->data + text->length - 3, "...", 4);
    }
}

void mgi_text_add(mgi_text_t *text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    mgi_text_add_list(text, format, arguments);
    va_end(arguments);
}

void mgi_error_save(mgi_text_t *text)
{
    text->length = strlen(last_error);
    memcpy(text->data, last_error, text->length + 1);
}

void mgi_error_restore(const mgi_text_t *text)
{
    memcpy(last_error, text->data, text->length + 1);
}

void mgi_error_add_attempt(mgi_text_t *earlier)
{
    mgi_text_t own;
    mgi_error_save(&own);
    mgi_set_error("%s%s", own.data, earlier->data);
    mgi_text_add(earlier, "; before that, %s", own.data);
}
