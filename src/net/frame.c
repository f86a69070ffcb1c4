#include "net/frame.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

mgi_status_t mgi_frame_check(mgi_frame_header_t header, size_t max_bytes)
{
    if (header.version != MGI_PROTOCOL_VERSION && header.opcode != MGI_OP_ERROR)
        return mgi_fail(MGI_ERR_UNSUPPORTED,
                        "a frame has protocol version %u, and this side has version %d; use one "
                        "release of MGI on both, and check the port",
                        header.version, MGI_PROTOCOL_VERSION);
    if (header.bytes > max_bytes)
        return mgi_fail(MGI_ERR_INVALID, "a frame has %u bytes, and the limit is %zu", header.bytes,
                        max_bytes);
    return MGI_OK;
}

mgi_frame_t mgi_frame_of_error(mgi_status_t status, mgi_error_body_t *body)
{
    body->status = status;
    snprintf(body->text, sizeof(body->text), "%s", mgi_last_error());
    return (mgi_frame_t){MGI_OP_ERROR, (char *)body, sizeof(body->status) + strlen(body->text)};
}

void mgi_copy_printable(char *to, size_t room, const char *from, size_t bytes)
{
    size_t i = 0;
    for (; i < bytes && i + 1 < room && from[i]; i++)
        to[i] = (char)((unsigned char)from[i] < ' ' || from[i] == 0x7f ? '?' : from[i]);
    to[i] = '\0';
}

mgi_status_t mgi_frame_error(mgi_frame_t frame)
{
    mgi_error_body_t error;
    if (frame.bytes < sizeof(error.status))
        return mgi_fail(MGI_ERR_CORRUPT, "an error frame is cut short");
    memcpy(&error.status, frame.body, sizeof(error.status));
    mgi_copy_printable(error.text, sizeof(error.text), frame.body + sizeof(error.status),
                       frame.bytes - sizeof(error.status));
    const bool is_known =
        error.status == MGI_AGAIN || (error.status < MGI_FAILED && error.status >= MGI_ERR_DENIED);
    return mgi_fail(is_known ? (mgi_status_t)error.status : MGI_ERR_PEER, "%s", error.text);
}

mgi_status_t mgi_frame_json(mgi_frame_t frame, json_t **object)
{
    MGI_TRY_AT(mgi_json_parse(frame.bytes ? frame.body : "", frame.bytes, 1, NULL, object),
               "a frame with opcode %u", frame.opcode);
    if (json_is_object(*object))
        return MGI_OK;
    json_decref(*object);
    return mgi_fail(MGI_ERR_INVALID, "a frame with opcode %u holds no JSON object", frame.opcode);
}

mgi_status_t mgi_frame_of_json(mgi_opcode_t opcode, json_t *object, mgi_frame_t *frame)
{
    const size_t flags = JSON_COMPACT | JSON_REAL_PRECISION(9);
    size_t room = 4096, bytes = 0;
    char *body = NULL;
    /* Not json_dumps(), whose memory comes from an allocator that the application may have set. */
    for (; object && (body = malloc(room)); room = bytes) {
        if ((bytes = json_dumpb(object, body, room, flags)) <= room)
            break;
        free(body);
    }
    json_decref(object);
    *frame = (mgi_frame_t){(uint16_t)opcode, body, bytes};
    if (body && bytes && bytes <= MGI_MAX_FRAME_BYTES)
        return MGI_OK;
    free(body);
    frame->body = NULL;
    return bytes > MGI_MAX_FRAME_BYTES
               ? mgi_fail(MGI_ERR_UNSUPPORTED, "a message has over %u MiB",
                          MGI_MAX_FRAME_BYTES >> 20)
               : mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for a message");
}

mgi_status_t mgi_frame_send(mgi_session_t *session, mgi_frame_t frame, mgi_wait_limit_t wait_limit)
{
    const mgi_frame_header_t header = {(uint32_t)frame.bytes, MGI_PROTOCOL_VERSION, frame.opcode};
    MGI_TRY(mgi_session_write(session, &header, sizeof(header), wait_limit));
    return frame.bytes ? mgi_session_write(session, frame.body, frame.bytes, wait_limit) : MGI_OK;
}

mgi_status_t mgi_frame_send_json(mgi_session_t *session, mgi_opcode_t opcode, json_t *object,
                                 mgi_wait_limit_t wait_limit)
{
    mgi_frame_t frame;
    MGI_TRY(mgi_frame_of_json(opcode, object, &frame));
    const mgi_status_t status = mgi_frame_send(session, frame, wait_limit);
    free((void *)frame.body);
    return status;
}

mgi_status_t mgi_frame_receive(mgi_session_t *session, mgi_pool_t *pool, size_t max_bytes,
                               mgi_wait_limit_t wait_limit, mgi_frame_t *frame)
{
    mgi_frame_header_t header;
    char *body;
    MGI_TRY(mgi_session_read(session, &header, sizeof(header), wait_limit));
    MGI_TRY(mgi_frame_check(header,
                            header.opcode == MGI_OP_ERROR ? sizeof(mgi_error_body_t) : max_bytes));
    MGI_TRY(mgi_pool_new(pool, body, header.bytes));
    MGI_TRY(mgi_session_read(session, body, header.bytes, wait_limit));
    *frame = (mgi_frame_t){header.opcode, body, header.bytes};
    return header.opcode == MGI_OP_ERROR ? mgi_frame_error(*frame) : MGI_OK;
}
