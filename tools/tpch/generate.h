/*
 * Tables with the sizes, keys and distributions that TPC-H specifies. The random numbers and the
 * comments are not those of its dbgen, so the answers differ from the published ones.
 */
#ifndef MGI_TOOLS_TPCH_GENERATE_H
#define MGI_TOOLS_TPCH_GENERATE_H

#include "tpch/tables.h"

typedef bool (*row_callback_t)(void *context, const field_t *fields);

/* Generates share `share` of `shares`. Strings that are not `wanted` may be left empty. */
bool generate(table_id_t table, double scale, uint32_t wanted, int share, int shares,
              row_callback_t emit, void *context);

/* Writes all tables to .tbl files, or none. */
bool generate_files(double scale, const char *folder);

#endif
