/*
 * Records with an XXH3 checksum, seeded with the record's number. This detects accidental
 * corruption, but not tampering.
 */
#include "base/numbers.h"
#include "net/records.h"

#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define MAX_RECORD_BYTES 32768U

/* The length has its own check, or the reader could wait forever on a corrupt length. */
typedef struct record_header {
    uint32_t bytes, bytes_check;
    uint64_t checksum;
} record_header_t;

typedef struct checksummed {
    mgi_records_t base;
    uint64_t sealed, unsealed; /* Counts of records. */
    size_t verified_bytes;     /* At the start of the input. */
    mgi_record_buffer_t input;
} checksummed_t;

static uint32_t check_of(uint32_t bytes, uint64_t number)
{
    return (uint32_t)XXH3_64bits_withSeed(&bytes, sizeof(bytes), number);
}

static mgi_status_t seal(mgi_records_t *records, mgi_segment_cursor_t *from)
{
    checksummed_t *self = (checksummed_t *)records;
    mgi_record_buffer_t *output = &records->output;
    record_header_t header = {0};
    if (sizeof(output->bytes) - output->end < sizeof(header) + MAX_RECORD_BYTES)
        return MGI_AGAIN;
    char *payload = output->bytes + output->end + sizeof(header);
    while (from->at != from->end && header.bytes < MAX_RECORD_BYTES) {
        const struct iovec rest = mgi_segment_rest(from);
        const size_t bytes = mgi_min(rest.iov_len, MAX_RECORD_BYTES - header.bytes);
        memcpy(payload + header.bytes, rest.iov_base, bytes);
        header.bytes += (uint32_t)bytes;
        mgi_segment_advance(from, bytes);
    }
    header.bytes_check = check_of(header.bytes, self->sealed);
    header.checksum = XXH3_64bits_withSeed(payload, header.bytes, self->sealed++);
    memcpy(payload - sizeof(header), &header, sizeof(header));
    output->end += sizeof(header) + header.bytes;
    return MGI_OK;
}

static mgi_status_t fill(checksummed_t *self, size_t bytes)
{
    mgi_record_buffer_t *input = &self->input;
    while (input->end - input->start < bytes) {
        memmove(input->bytes, input->bytes + input->start, input->end - input->start);
        input->end -= input->start;
        input->start = 0;
        const ssize_t got = recv(self->base.socket, input->bytes + input->end,
                                 sizeof(input->bytes) - input->end, 0);
        if (got <= 0)
            return mgi_socket_status(got);
        input->end += (size_t)got;
    }
    return MGI_OK;
}

static mgi_status_t verify_next(checksummed_t *self)
{
    mgi_record_buffer_t *input = &self->input;
    record_header_t header;
    MGI_TRY(fill(self, sizeof(header)));
    memcpy(&header, input->bytes + input->start, sizeof(header));
    if (header.bytes - 1 >= MAX_RECORD_BYTES ||
        header.bytes_check != check_of(header.bytes, self->unsealed))
        return mgi_records_fail_corrupt(&self->base, "a length is wrong");
    MGI_TRY(fill(self, sizeof(header) + header.bytes));
    if (header.checksum != XXH3_64bits_withSeed(input->bytes + input->start + sizeof(header),
                                                header.bytes, self->unsealed))
        return mgi_records_fail_corrupt(&self->base, "a checksum is wrong");
    self->unsealed++;
    self->verified_bytes = header.bytes;
    input->start += sizeof(header);
    return MGI_OK;
}

static mgi_status_t unseal(mgi_records_t *records, mgi_segment_cursor_t *to)
{
    checksummed_t *self = (checksummed_t *)records;
    if (self->verified_bytes == 0)
        MGI_TRY(verify_next(self));
    const struct iovec rest = mgi_segment_rest(to);
    const size_t bytes = mgi_min(rest.iov_len, self->verified_bytes);
    memcpy(rest.iov_base, self->input.bytes + self->input.start, bytes);
    self->input.start += bytes;
    self->verified_bytes -= bytes;
    mgi_segment_advance(to, bytes);
    return MGI_OK;
}

static bool has_input(const mgi_records_t *records)
{
    const checksummed_t *self = (const checksummed_t *)records;
    return self->input.start < self->input.end;
}

mgi_status_t mgi_checksum_start(int socket, mgi_records_t **out)
{
    static const mgi_records_ops_t ops = {.seal = seal, .unseal = unseal, .has_input = has_input};
    checksummed_t *self = (checksummed_t *)mgi_records_new(sizeof(*self), &ops, socket);
    if (!self)
        return MGI_ERR_NO_MEMORY;
    self->sealed = self->unsealed = self->verified_bytes = self->input.start = self->input.end = 0;
    *out = &self->base;
    return MGI_OK;
}
