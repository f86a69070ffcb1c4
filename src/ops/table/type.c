#include "ops/table/type.h"

#include "ops/kernels/convert.h"

#include <stdlib.h>

#define NUMBER(format, domain, class_of, width, scale)                                             \
    {                                                                                              \
        format, MGI_ENCODING_FIXED, MGI_DOMAIN_##domain, MGI_CLASS_##class_of, width, scale, 0     \
    }
#define STRING(format, encoding, width)                                                            \
    {                                                                                              \
        format, MGI_ENCODING_##encoding, MGI_DOMAIN_STRING, MGI_CLASS_STRING, width, 0, 0          \
    }
#define NESTED(format, encoding, width, children)                                                  \
    {                                                                                              \
        format, MGI_ENCODING_##encoding, MGI_DOMAIN_NESTED, MGI_CLASS_UNSIGNED, width, 0, children \
    }
#define ANY (-1)

/* A format that ends in a colon has parameters. */
static const struct format {
    const char *text;
    mgi_encoding_t encoding;
    mgi_domain_t domain;
    mgi_class_t class_of;
    uint32_t width;
    int32_t scale;
    int children;
} formats[] = {
    {"n", MGI_ENCODING_NULL, MGI_DOMAIN_NULL, MGI_CLASS_UNSIGNED, 0, 0, 0},
    {"b", MGI_ENCODING_BITS, MGI_DOMAIN_BOOLEAN, MGI_CLASS_UNSIGNED, 0, 0, 0},
    NUMBER("c", INTEGER, SIGNED, 1, 0),
    NUMBER("C", INTEGER, UNSIGNED, 1, 0),
    NUMBER("s", INTEGER, SIGNED, 2, 0),
    NUMBER("S", INTEGER, UNSIGNED, 2, 0),
    NUMBER("i", INTEGER, SIGNED, 4, 0),
    NUMBER("I", INTEGER, UNSIGNED, 4, 0),
    NUMBER("l", INTEGER, SIGNED, 8, 0),
    NUMBER("L", INTEGER, UNSIGNED, 8, 0),
    NUMBER("e", FLOAT, FLOAT, 2, 0),
    NUMBER("f", FLOAT, FLOAT, 4, 0),
    NUMBER("g", FLOAT, FLOAT, 8, 0),
    NUMBER("d:", DECIMAL, SIGNED, 16, 0),
    NUMBER("w:", STRING, STRING, 0, 0),
    NUMBER("tdD", INSTANT, SIGNED, 4, 0),
    NUMBER("tdm", INSTANT, SIGNED, 8, 3),
    NUMBER("tss:", INSTANT, SIGNED, 8, 0),
    NUMBER("tsm:", INSTANT, SIGNED, 8, 3),
    NUMBER("tsu:", INSTANT, SIGNED, 8, 6),
    NUMBER("tsn:", INSTANT, SIGNED, 8, 9),
    NUMBER("tts", TIME, SIGNED, 4, 0),
    NUMBER("ttm", TIME, SIGNED, 4, 3),
    NUMBER("ttu", TIME, SIGNED, 8, 6),
    NUMBER("ttn", TIME, SIGNED, 8, 9),
    NUMBER("tDs", DURATION, SIGNED, 8, 0),
    NUMBER("tDm", DURATION, SIGNED, 8, 3),
    NUMBER("tDu", DURATION, SIGNED, 8, 6),
    NUMBER("tDn", DURATION, SIGNED, 8, 9),
    NUMBER("tiM", INTERVAL, SIGNED, 4, 0),
    NUMBER("tiD", INTERVAL, INTERVAL, 8, 0),
    NUMBER("tin", INTERVAL, INTERVAL, 16, 0),
    STRING("z", STRING, 4),
    STRING("u", STRING, 4),
    STRING("Z", STRING, 8),
    STRING("U", STRING, 8),
    STRING("vz", VIEW, MGI_VIEW_BYTES),
    STRING("vu", VIEW, MGI_VIEW_BYTES),
    NESTED("+l", LIST, 4, 1),
    NESTED("+L", LIST, 8, 1),
    NESTED("+m", LIST, 4, 1),
    NESTED("+vl", LIST_VIEW, 4, 1),
    NESTED("+vL", LIST_VIEW, 8, 1),
    NESTED("+w:", FIXED_LIST, 0, 1),
    NESTED("+s", STRUCT, 0, ANY),
    NESTED("+us:", SPARSE_UNION, 1, ANY),
    NESTED("+ud:", DENSE_UNION, 1, ANY),
    NESTED("+r", RUNS, 0, 2),
};

static const struct format *find_format(const char *text)
{
    for (size_t i = 0; i < sizeof(formats) / sizeof(*formats); i++) {
        const size_t length = strlen(formats[i].text);
        if (strncmp(text, formats[i].text, length + (formats[i].text[length - 1] != ':')) == 0)
            return &formats[i];
    }
    return NULL;
}

/* Parses comma-separated numbers. Returns their count, or -1 if they are malformed or too many. */
static int read_numbers(const char *text, long *numbers, int max_count)
{
    int count = 0;
    for (char *end = NULL; *text; text = end + (*end == ',')) {
        const long number = strtol(text, &end, 10);
        if (end == text || count == max_count || number < INT32_MIN || number > INT32_MAX)
            return -1;
        numbers[count++] = number;
    }
    return count;
}

static bool read_parameters(const char *text, mgi_type_t *type)
{
    long numbers[MGI_MAX_UNION_CHILDREN];
    const int count = read_numbers(text, numbers, MGI_MAX_UNION_CHILDREN);
    if (type->domain == MGI_DOMAIN_DECIMAL) {
        const long bits = count == 3 ? numbers[2] : 128;
        type->width = (uint32_t)bits / 8;
        type->scale = count >= 2 ? (int32_t)numbers[1] : 0;
        return (count == 2 || count == 3) && numbers[0] > 0 && labs(numbers[1]) < 256 &&
               (bits == 32 || bits == 64 || bits == 128 || bits == 256);
    }
    if (!type->type_ids) {
        type->width = count == 1 ? (uint32_t)numbers[0] : 0;
        return count == 1 && numbers[0] >= 0;
    }
    bool is_right = count == (int)type->child_count;
    for (int i = 0; is_right && i < count; i++) {
        type->type_ids[i] = (uint8_t)numbers[i];
        is_right = numbers[i] >= 0 && numbers[i] < (long)MGI_MAX_UNION_CHILDREN;
    }
    return is_right;
}

static mgi_status_t read_format(mgi_pool_t *pool, const struct ArrowSchema *schema,
                                mgi_type_t *type)
{
    if (!schema || !schema->format || schema->n_children < 0 || schema->n_children > INT32_MAX ||
        (schema->n_children && !schema->children))
        return mgi_fail(MGI_ERR_INVALID, "its schema lacks a child; export it anew");
    const struct format *format = find_format(schema->format);
    if (!format)
        return mgi_fail(MGI_ERR_UNSUPPORTED,
                        "'%s' is no Arrow format that MGI knows; cast the column, or leave it out",
                        schema->format);
    *type = (mgi_type_t){schema,
                         format->encoding,
                         format->domain,
                         format->class_of,
                         format->width,
                         format->scale,
                         strcmp(schema->format, "tdD") == 0,
                         .child_count = (uint32_t)schema->n_children};
    if (type->encoding == MGI_ENCODING_SPARSE_UNION || type->encoding == MGI_ENCODING_DENSE_UNION)
        MGI_TRY(mgi_pool_new(pool, type->type_ids, MGI_MAX_UNION_CHILDREN));
    const char *colon = type->domain == MGI_DOMAIN_INSTANT ? NULL : strchr(schema->format, ':');
    if ((format->children != ANY && format->children != schema->n_children) ||
        (colon && !read_parameters(colon + 1, type)) ||
        (schema->dictionary && type->domain != MGI_DOMAIN_INTEGER))
        return mgi_fail(
            MGI_ERR_INVALID,
            "its format '%s' is malformed, or does not suit its children; export it anew",
            schema->format);
    if (schema->dictionary) {
        type->encoding = MGI_ENCODING_DICTIONARY;
        type->child_count = 1;
    }
    return MGI_OK;
}

// NOLINTBEGIN(misc-no-recursion): types are trees, of a bounded depth
static mgi_status_t read_tree(mgi_pool_t *pool, const struct ArrowSchema *schema, int depth,
                              mgi_type_t *type)
{
    if (depth > MGI_MAX_DEPTH)
        return mgi_fail(MGI_ERR_UNSUPPORTED, "its type is nested over %d deep; flatten it",
                        MGI_MAX_DEPTH);
    MGI_TRY(read_format(pool, schema, type));
    if (type->child_count)
        MGI_TRY(mgi_pool_new(pool, type->children, type->child_count));
    for (uint32_t i = 0; i < type->child_count; i++)
        MGI_TRY(read_tree(pool, schema->dictionary ? schema->dictionary : schema->children[i],
                          depth + 1, &type->children[i]));
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): read_format() has found two children
    if (type->encoding == MGI_ENCODING_RUNS && (type->children->encoding != MGI_ENCODING_FIXED ||
                                                type->children->domain != MGI_DOMAIN_INTEGER ||
                                                type->children->class_of != MGI_CLASS_SIGNED))
        return mgi_fail(MGI_ERR_INVALID, "its run ends are not signed integers; export it anew");
    return MGI_OK;
}

uint64_t mgi_type_nodes(const mgi_type_t *type)
{
    uint64_t nodes = 1;
    for (uint32_t i = 0; i < type->child_count; i++)
        nodes += mgi_type_nodes(&type->children[i]);
    return nodes;
}
// NOLINTEND(misc-no-recursion)

mgi_status_t mgi_type_read(mgi_pool_t *pool, const struct ArrowSchema *schema, mgi_type_t *type)
{
    return read_tree(pool, schema, 1, type);
}

const mgi_type_t *mgi_type_values(const mgi_type_t *type)
{
    while (type->encoding >= MGI_ENCODING_RUNS)
        type = &type->children[type->child_count - 1];
    return type;
}

bool mgi_type_is_simple(const mgi_type_t *type)
{
    int dictionaries = 0;
    for (; type->encoding >= MGI_ENCODING_RUNS; type = &type->children[type->child_count - 1])
        dictionaries += type->encoding == MGI_ENCODING_DICTIONARY;
    return dictionaries <= 1 && type->domain != MGI_DOMAIN_NESTED;
}

int64_t mgi_type_buffers(const mgi_type_t *type)
{
    static const int8_t counts[] = {[MGI_ENCODING_BITS] = 2,         [MGI_ENCODING_FIXED] = 2,
                                    [MGI_ENCODING_STRING] = 3,       [MGI_ENCODING_VIEW] = 2,
                                    [MGI_ENCODING_LIST] = 2,         [MGI_ENCODING_LIST_VIEW] = 3,
                                    [MGI_ENCODING_FIXED_LIST] = 1,   [MGI_ENCODING_STRUCT] = 1,
                                    [MGI_ENCODING_SPARSE_UNION] = 1, [MGI_ENCODING_DENSE_UNION] = 2,
                                    [MGI_ENCODING_DICTIONARY] = 2};
    return counts[type->encoding];
}

/* Some producers give the null type a buffer. */
static bool has_its_buffers(const mgi_type_t *type, const struct ArrowArray *array)
{
    const int64_t count = array->n_buffers, usual = mgi_type_buffers(type);
    if (type->encoding == MGI_ENCODING_NULL)
        return true;
    return (type->encoding == MGI_ENCODING_VIEW ? count > usual && count <= INT32_MAX
                                                : count == usual) &&
           (array->buffers || !count);
}

static bool lacks_values(const mgi_type_t *type, const struct ArrowArray *array)
{
    const int64_t end = type->encoding == MGI_ENCODING_STRING ? 2 : mgi_type_buffers(type);
    bool lacks = type->encoding == MGI_ENCODING_VIEW && array->n_buffers > 3 &&
                 !array->buffers[array->n_buffers - 1];
    for (int64_t i = mgi_type_has_validity(type); i < end; i++)
        lacks |= !array->buffers[i] && (type->width || type->encoding == MGI_ENCODING_BITS);
    return lacks;
}

mgi_status_t mgi_array_check(const mgi_type_t *type, const struct ArrowArray *array, uint64_t end)
{
    const bool is_dictionary = type->encoding == MGI_ENCODING_DICTIONARY;
    if (!array)
        return mgi_malformed("it is missing");
    if (!has_its_buffers(type, array))
        return mgi_malformed("it has the buffers of another type");
    if (array->n_children != (is_dictionary ? 0 : type->child_count) ||
        (array->n_children && !array->children) || is_dictionary != (array->dictionary != NULL))
        return mgi_malformed("it has the children of another type");
    for (int64_t i = 0; i < array->n_children; i++) {
        if (!array->children[i] || !mgi_array_has_sane_extent(array->children[i]))
            return mgi_malformed("a child is missing, or has no real length");
    }
    if (!mgi_array_has_sane_extent(array) || (uint64_t)array->length < end ||
        (is_dictionary && !mgi_array_has_sane_extent(array->dictionary)))
        return mgi_malformed("it is shorter than its batch or parent says");
    if (end && lacks_values(type, array))
        return mgi_malformed("it has no values");
    if (mgi_type_has_validity(type) && array->null_count > 0 && !array->buffers[0])
        return mgi_malformed("it has NULLs, but no bitmap");
    return MGI_OK;
}
