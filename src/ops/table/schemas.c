#include "ops/table/schemas.h"

#include "ops/table/arrow.h"

#include <stdlib.h>

/* Each column's name and type as NUL-terminated strings; then an empty name and type. */
typedef MGI_LIST(char) description_t;

static mgi_status_t add(mgi_pool_t *pool, description_t *text, const char *words, bool ends)
{
    const size_t bytes = strlen(words) + ends;
    MGI_TRY(mgi_list_reserve(pool, text, bytes + 1));
    memcpy(text->items + text->count, words, bytes);
    text->count += (uint32_t)bytes;
    return MGI_OK;
}

/* A missing or too deeply nested type becomes "?", and is rejected if the column is used. */
// NOLINTNEXTLINE(misc-no-recursion): the depth is bounded
static mgi_status_t describe_type(mgi_pool_t *pool, const struct ArrowSchema *type, int depth,
                                  description_t *text)
{
    if (!type || !type->format || depth > MGI_MAX_DEPTH)
        return add(pool, text, "?", false);
    MGI_TRY(add(pool, text, *type->format ? type->format : "?", false));
    const int64_t count = type->dictionary ? 1 : type->children ? type->n_children : 0;
    const bool has_names = strcmp(type->format, "+s") == 0;
    for (int64_t i = 0; i < count; i++) {
        const struct ArrowSchema *child = type->dictionary ? type->dictionary : type->children[i];
        MGI_TRY(add(pool, text, i ? ", " : "<", false));
        if (has_names && child) {
            MGI_TRY(add(pool, text, mgi_column_name(child), false));
            MGI_TRY(add(pool, text, ": ", false));
        }
        MGI_TRY(describe_type(pool, child, depth + 1, text));
    }
    return count > 0 ? add(pool, text, ">", false) : MGI_OK;
}

static mgi_status_t describe(mgi_pool_t *pool, const struct ArrowSchema *schema,
                             description_t *text)
{
    for (int64_t i = 0; i < schema->n_children; i++) {
        MGI_TRY(add(pool, text, mgi_column_name(schema->children[i]), true));
        MGI_TRY(describe_type(pool, schema->children[i], 1, text));
        MGI_TRY(add(pool, text, "", true));
    }
    MGI_TRY(add(pool, text, "", true));
    return add(pool, text, "", true);
}

static mgi_status_t compare(const char *first, int first_endpoint, const char *own, int endpoint)
{
    for (;;) {
        const char *first_format = strchr(first, 0) + 1, *own_format = strchr(own, 0) + 1;
        if (!*first_format && !*own_format)
            return MGI_OK;
        if (!*first_format || !*own_format)
            return mgi_fail(MGI_ERR_INVALID,
                            "endpoint %d has a column '%s', which endpoint %d lacks; give all the "
                            "same schema",
                            *own_format ? endpoint : first_endpoint, *own_format ? own : first,
                            *own_format ? first_endpoint : endpoint);
        if (strcmp(first, own) != 0 || strcmp(first_format, own_format) != 0)
            return mgi_fail(MGI_ERR_INVALID,
                            "endpoint %d has column '%s' of format '%s' where endpoint %d has "
                            "column '%s' of format '%s'; give all the same schema",
                            endpoint, own, own_format, first_endpoint, first, first_format);
        first = strchr(first_format, 0) + 1;
        own = strchr(own_format, 0) + 1;
    }
}

mgi_status_t mgi_schemas_compare_own(mgi_context_t *context,
                                     const struct ArrowSchema *const *schemas)
{
    mgi_pool_t pool = {0};
    description_t first = {0};
    mgi_status_t status = context->table_count > 1 ? describe(&pool, schemas[0], &first) : MGI_OK;
    for (int i = 1; status == MGI_OK && i < context->table_count; i++) {
        description_t own = {0};
        if (schemas[i]->children != schemas[0]->children ||
            schemas[i]->n_children != schemas[0]->n_children) {
            status = describe(&pool, schemas[i], &own);
            status = status != MGI_OK ? status
                                      : compare(first.items, context->workers->endpoint, own.items,
                                                context->workers[i].endpoint);
        }
    }
    mgi_pool_release(&pool);
    return status;
}

static mgi_status_t compare_ranks(mgi_context_t *context, const char *role, mgi_pool_t *pool,
                                  const struct ArrowSchema *schema)
{
    description_t text = {0};
    char *own = NULL;
    void *all = NULL;
    MGI_TRY(describe(pool, schema, &text));
    uint64_t longest = text.count;
    MGI_TRY(mgi_allreduce(context, MGI_FUNCTION_MAX, &longest, 1));
    MGI_TRY(mgi_pool_new(pool, own, longest + 3));
    if (text.count)
        memcpy(own, text.items, text.count);
    MGI_TRY(mgi_allgather(context, own, longest + 3, &all));
    memset((char *)all + longest, 0, 3);
    const mgi_status_t status = compare(all, 0, own, context->workers->endpoint);
    free(all);
    MGI_TRY_AT(status, "the %s", role);
    return MGI_OK;
}

mgi_status_t mgi_schemas_compare(mgi_context_t *context, const char *role,
                                 const struct ArrowSchema *schema)
{
    mgi_pool_t pool = {0};
    const mgi_status_t status =
        context->ranks > 1 ? compare_ranks(context, role, &pool, schema) : MGI_OK;
    mgi_pool_release(&pool);
    return status;
}

static mgi_status_t match(mgi_pool_t *pool, const struct ArrowSchema *one,
                          const struct ArrowSchema *other)
{
    description_t texts[2] = {{0}};
    MGI_TRY(describe(pool, one, &texts[0]));
    MGI_TRY(describe(pool, other, &texts[1]));
    return texts[0].count == texts[1].count &&
                   memcmp(texts[0].items, texts[1].items, texts[0].count) == 0
               ? MGI_OK
               : mgi_fail(MGI_ERR_INVALID, "its columns differ from the first's in name or type; "
                                           "give all the same schema");
}

mgi_status_t mgi_schemas_match(const struct ArrowSchema *one, const struct ArrowSchema *other)
{
    mgi_pool_t pool = {0};
    const mgi_status_t status = match(&pool, one, other);
    mgi_pool_release(&pool);
    return status;
}
