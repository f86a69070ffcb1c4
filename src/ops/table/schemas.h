/* Making sure that all endpoints have the same schema. */
#ifndef MGI_OPS_TABLE_SCHEMAS_H
#define MGI_OPS_TABLE_SCHEMAS_H

#include "ops/context.h"

/*
 * These take checked schemas. The first compares this process's tables, and the second, which is
 * collective, compares the ranks. Columns must have the same names and types. Nullability, metadata
 * and the names of lists' children may differ.
 */
mgi_status_t mgi_schemas_compare_own(mgi_context_t *context,
                                     const struct ArrowSchema *const *schemas);
mgi_status_t mgi_schemas_compare(mgi_context_t *context, const char *role,
                                 const struct ArrowSchema *schema);

/* Fails unless the two have the same names and types. Not collective. */
mgi_status_t mgi_schemas_match(const struct ArrowSchema *one, const struct ArrowSchema *other);

#endif
