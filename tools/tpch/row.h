/* Parses a row's text into its fields. */
#ifndef MGI_TOOLS_TPCH_ROW_H
#define MGI_TOOLS_TPCH_ROW_H

#include "mgi/tbl.h"
#include "tpch/tables.h"

/* Checks every field, wanted or not, and prints any error. Strings last until the next row. */
bool row_read(const tbl_reader_t *reader, const table_kind_t *kind, uint32_t wanted, mgi_span_t row,
              field_t *fields);

#endif
