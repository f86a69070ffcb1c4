/* TPC-H's tables, and building their columns in host memory. A call that fails has said why. */
#ifndef MGI_TOOLS_TPCH_TABLES_H
#define MGI_TOOLS_TPCH_TABLES_H

#include <mgi/ops.h>

#include <stdbool.h>

#define MAX_FIELDS 16

typedef enum table_id {
    REGION,
    NATION,
    SUPPLIER,
    CUSTOMER,
    PART,
    ORDERS,
    LINEITEM,
    TABLE_COUNT
} table_id_t;

/*
 * Money is in cents, and so is a fraction, which is from 0 to 1. Prose is a text that may start or
 * end with blanks of its own.
 */
typedef enum field_type { KEY, INT, MONEY, FRACTION, DATE, TEXT, PROSE } field_type_t;

typedef struct table_kind {
    const char *name;
    struct {
        const char *name; /* NULL after the last. */
        field_type_t type;
    } columns[MAX_FIELDS + 1];
} table_kind_t;

extern const table_kind_t table_kinds[TABLE_COUNT];

/* Of rows; for line items, of their orders. 0 for the tables that do not grow. */
extern const double count_at_scale_1[TABLE_COUNT];

typedef struct field {
    int64_t number; /* Of a text, its length. */
    const char *text;
} field_t;

/* A mask of the table's columns that are in `names`, which has each between blanks. */
uint32_t columns_among(table_id_t table, const char *names);

typedef struct bytes {
    char *data;
    size_t used, room;
} bytes_t;

/* Start it with zeros, its kind and its mask. */
typedef struct builder {
    const table_kind_t *kind;
    uint32_t wanted;
    int64_t rows;
    bytes_t values[MAX_FIELDS], texts[MAX_FIELDS];
} builder_t;

bool builder_add(builder_t *builder, const field_t *fields);
bool builder_copy(const builder_t *builder, int device, mgi_table_t *table);
void builder_free(builder_t *builder);

/* Writes a field that is no text, without a final zero, in up to 48 bytes. Gives their end. */
char *write_decimal(char *into, __int128_t digits, int decimals);
char *write_date(char *into, int32_t day);

#endif
