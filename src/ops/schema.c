#include "ops/schema.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* No machine holds more, and sums of such counts stay far from overflowing. */
#define MOST_ROWS (INT64_C(1) << 48)
#define MOST_SCHEMA_COLUMNS 65536

static bool read_decimal(const char *text, mgi_type_t *type)
{
    char *end = NULL;
    if (strtol(text, &end, 10) < 1 || *end != ',')
        return false;
    text = end + 1;
    const long scale = strtol(text, &end, 10);
    const bool has_scale = end != text;
    const long bits = *end == ',' ? strtol(end + 1, &end, 10) : 128;
    *type = (mgi_type_t){bits == 128 ? MGI_VALUE_WIDE : MGI_VALUE_SIGNED, (uint8_t)bits, true,
                         (int8_t)scale};
    return has_scale && !*end && scale == type->scale && (bits == 32 || bits == 64 || bits == 128);
}

static bool read_format(const char *format, mgi_type_t *type)
{
    static const struct {
        const char *formats; /* Each is followed by a blank. */
        mgi_type_t type;
    } known[] = {
        {" b ", {MGI_VALUE_UNSIGNED, 1, true, 0}},
        {" c ", {MGI_VALUE_SIGNED, 8, true, 0}},
        {" C ", {MGI_VALUE_UNSIGNED, 8, true, 0}},
        {" s ", {MGI_VALUE_SIGNED, 16, true, 0}},
        {" S ", {MGI_VALUE_UNSIGNED, 16, true, 0}},
        {" i ", {MGI_VALUE_SIGNED, 32, true, 0}},
        {" I ", {MGI_VALUE_UNSIGNED, 32, true, 0}},
        {" l ", {MGI_VALUE_SIGNED, 64, true, 0}},
        {" L ", {MGI_VALUE_UNSIGNED, 64, true, 0}},
        {" e ", {MGI_VALUE_FLOAT, 16, false, 0}},
        {" f ", {MGI_VALUE_FLOAT, 32, true, 0}},
        {" g ", {MGI_VALUE_FLOAT, 64, true, 0}},
        {" z u ", {MGI_VALUE_TEXT, 32, false, 0}},
        {" Z U ", {MGI_VALUE_TEXT, 64, false, 0}},
        {" tdD tts ttm ", {MGI_VALUE_SIGNED, 32, false, 0}},
        {" tdm ttu ttn tDs tDm tDu tDn tss: tsm: tsu: tsn: ", {MGI_VALUE_SIGNED, 64, false, 0}},
    };
    if (strncmp(format, "d:", 2) == 0)
        return read_decimal(format + 2, type);
    /* What follows a timestamp's colon is its zone. */
    const size_t length = strncmp(format, "ts", 2) == 0 ? strnlen(format, 4) : strlen(format);
    char word[8];
    if (length > 4 || memchr(format, ' ', length))
        return false;
    snprintf(word, sizeof(word), " %.*s ", (int)length, format);
    for (size_t i = 0; i < sizeof(known) / sizeof(known[0]); i++) {
        *type = known[i].type;
        if (strstr(known[i].formats, word))
            return true;
    }
    return false;
}

mgi_status_t mgi_type_read(const struct ArrowSchema *column, mgi_type_t *type)
{
    if (column->dictionary)
        return mgi_fail(MGI_ERR_UNSUPPORTED,
                        "column '%s' is dictionary-encoded; decode it, or leave it out",
                        mgi_column_name(column));
    if (!read_format(column->format, type))
        return mgi_fail(MGI_ERR_UNSUPPORTED,
                        "column '%s' has the Arrow format '%s'; leave it out, or cast it to a "
                        "number, boolean, date, time, decimal128, string or binary",
                        mgi_column_name(column), column->format);
    return MGI_OK;
}

bool mgi_types_match(const struct ArrowSchema *one, const struct ArrowSchema *other)
{
    mgi_type_t left, right;
    if (!read_format(one->format, &left) || !read_format(other->format, &right))
        return false;
    if (one->format[0] == 'd' && other->format[0] == 'd')
        return left.bits == right.bits && left.scale == right.scale;
    return (left.kind == MGI_VALUE_TEXT && right.kind == MGI_VALUE_TEXT) ||
           strcmp(one->format, other->format) == 0;
}

mgi_status_t mgi_schema_check(const struct ArrowSchema *schema)
{
    if (!schema->release || !schema->format)
        return mgi_fail(MGI_ERR_INVALID, "its schema is empty or released; export a record batch");
    if (strcmp(schema->format, "+s") != 0)
        return mgi_fail(MGI_ERR_INVALID,
                        "its schema has the format '%s'; export a record batch, which has '+s'",
                        schema->format);
    bool is_whole = schema->n_children >= 0 && schema->n_children <= MOST_SCHEMA_COLUMNS &&
                    (schema->children || !schema->n_children);
    for (int64_t i = 0; is_whole && i < schema->n_children; i++)
        is_whole = schema->children[i] && schema->children[i]->format;
    return is_whole ? MGI_OK
                    : mgi_fail(MGI_ERR_INVALID, "its schema lacks a child; export it anew");
}

typedef MGI_LIST(char) description_t;

/* Each column's name and format, ended by zeros. */
static mgi_status_t describe(mgi_pool_t *pool, const struct ArrowSchema *schema,
                             description_t *text)
{
    for (int64_t i = 0; i < 2 * schema->n_children; i++) {
        const struct ArrowSchema *column = schema->children[i / 2];
        const char *word = !(i % 2)             ? mgi_column_name(column)
                           : column->dictionary ? "dictionary"
                                                : column->format;
        const size_t bytes = strlen(word) + 1;
        MGI_TRY(mgi_list_reserve(pool, text, bytes));
        memcpy(text->items + text->count, word, bytes);
        text->count += (uint32_t)bytes;
    }
    return MGI_OK;
}

/* Descriptions end with an empty name and format. */
static mgi_status_t compare(const char *first, const char *own, int endpoint)
{
    for (;;) {
        const char *first_format = strchr(first, 0) + 1, *own_format = strchr(own, 0) + 1;
        if (!*first_format && !*own_format)
            return MGI_OK;
        if (!*first_format || !*own_format)
            return mgi_fail(MGI_ERR_INVALID,
                            "endpoint %d has a column '%s', which endpoint %d lacks; give all the "
                            "same schema",
                            *own_format ? endpoint : 0, *own_format ? own : first,
                            *own_format ? 0 : endpoint);
        if (strcmp(first, own) != 0 || strcmp(first_format, own_format) != 0)
            return mgi_fail(MGI_ERR_INVALID,
                            "endpoint %d has column '%s' of format '%s' where endpoint 0 has "
                            "column '%s' of format '%s'; give all the same schema",
                            endpoint, own, own_format, first, first_format);
        first = strchr(first_format, 0) + 1;
        own = strchr(own_format, 0) + 1;
    }
}

static mgi_status_t compare_all(mgi_crew_t *crew, mgi_pool_t *pool,
                                const struct ArrowSchema *const *schemas)
{
    description_t *texts = NULL;
    uint64_t longest = 0;
    mgi_status_t status = mgi_pool_new(pool, texts, (size_t)crew->count);
    for (int i = 0; i < crew->count && status == MGI_OK; i++) {
        status = describe(pool, schemas[i], &texts[i]);
        longest = mgi_greater(longest, texts[i].count);
    }
    MGI_TRY(mgi_crew_combine(crew, MGI_FUNCTION_MAX, &longest, 1));
    for (int i = 0; i < crew->count && status == MGI_OK; i++) {
        const size_t padding = longest + 2 - texts[i].count;
        status = mgi_list_reserve(pool, &texts[i], padding);
        if (status == MGI_OK)
            memset(texts[i].items + texts[i].count, 0, padding);
    }
    MGI_TRY(mgi_crew_agree(crew, status));

    void *all = NULL;
    MGI_TRY(mgi_crew_gather(crew, texts->items, longest + 2, &all));
    memset((char *)all + longest, 0, 2);
    MGI_EACH_DESK (desk, crew)
        status = status == MGI_OK ? compare(all, texts[desk->index].items, desk->endpoint) : status;
    free(all);
    return mgi_crew_agree(crew, status);
}

mgi_status_t mgi_schemas_compare(mgi_crew_t *crew, const struct ArrowSchema *const *schemas)
{
    mgi_pool_t pool = {0};
    const mgi_status_t status = compare_all(crew, &pool, schemas);
    mgi_pool_release(&pool);
    return status;
}

static bool has_sane_extent(const struct ArrowArray *array)
{
    return array->length >= 0 && array->length <= MOST_ROWS && array->offset >= 0 &&
           array->offset <= MOST_ROWS;
}

mgi_status_t mgi_array_check(const struct ArrowSchema *schema, const struct ArrowArray *batch)
{
    if (!batch->release)
        return mgi_fail(MGI_ERR_INVALID, "its array is empty or released; export a record batch");
    if (batch->n_children != schema->n_children || (batch->n_children && !batch->children))
        return mgi_fail(MGI_ERR_INVALID,
                        "its array has %" PRId64 " columns, and its schema %" PRId64
                        "; export them together",
                        batch->children ? batch->n_children : 0, schema->n_children);
    if (!has_sane_extent(batch))
        return mgi_fail(MGI_ERR_INVALID,
                        "its array has length %" PRId64 " and offset %" PRId64 "; export it anew",
                        batch->length, batch->offset);
    if (batch->n_buffers > 0 && batch->buffers && mgi_array_validity(batch))
        return mgi_fail(MGI_ERR_UNSUPPORTED,
                        "its array has rows that are NULL as a whole; flatten it first");
    return MGI_OK;
}

mgi_status_t mgi_array_check_column(const struct ArrowSchema *schema,
                                    const struct ArrowArray *batch, int64_t column, mgi_type_t type)
{
    const struct ArrowArray *array = batch->children[column];
    const uintptr_t alignment = type.bits > 64 ? 8 : type.bits < 8 ? 1 : type.bits / 8U;
    const char *fault =
        !array || !array->buffers                               ? "is missing"
        : array->n_buffers != 2 + (type.kind == MGI_VALUE_TEXT) ? "has the buffers of another type"
        : !has_sane_extent(array) || array->length < batch->offset + batch->length
            ? "is shorter than its batch"
        : batch->length && !array->buffers[1]                       ? "has no values"
        : array->null_count > 0 && !array->buffers[0]               ? "has NULLs, but no bitmap"
        : batch->length && (uintptr_t)array->buffers[1] % alignment ? "is not aligned to its type"
                                                                    : NULL;
    return !fault ? MGI_OK
                  : mgi_fail(MGI_ERR_INVALID, "column '%s' %s; copy or validate the array",
                             mgi_column_name(schema->children[column]), fault);
}
