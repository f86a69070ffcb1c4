/* TPC-H's tables, and a builder for their columns in host memory. Calls print their errors. */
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
 * MONEY is in cents, and FRACTION (0 to 1) in hundredths. PROSE is text whose leading and trailing
 * blanks are data.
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

/* Row counts, but LINEITEM counts its orders. 0 for the tables that do not scale. */
extern const double count_at_scale_1[TABLE_COUNT];

typedef struct field {
    int64_t number; /* For a string, its length. */
    const char *text;
} field_t;

/* Returns a mask of the table's columns that are in `names`, each between spaces. */
uint32_t columns_among(table_id_t table, const char *names);

typedef struct bytes {
    char *data;
    size_t used, room;
} bytes_t;

/* Set `kind` and `wanted`, and zero the rest. */
typedef struct builder {
    const table_kind_t *kind;
    uint32_t wanted;
    int64_t rows;
    bytes_t values[MAX_FIELDS], texts[MAX_FIELDS];
} builder_t;

bool builder_add(builder_t *builder, const field_t *fields);
bool builder_copy(const builder_t *builder, int device, mgi_table_t *table);
void builder_free(builder_t *builder);

/* Write a number or date in up to 48 bytes, with no NUL, and return the end. */
char *write_decimal(char *into, __int128_t digits, int decimals);
char *write_date(char *into, int32_t day);

#endif
