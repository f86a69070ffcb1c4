/* The output of `mgi shuffle`: a file in outputs.h for each of this process's endpoints. */
#ifndef MGI_TOOLS_PARTS_H
#define MGI_TOOLS_PARTS_H

#include "tbl.h"
#include "work/world.h"

/* Each part starts with the table's header, if it has one. */
bool parts_open(const char *folder, const world_t *world, const tbl_reader_t *table);

/* `part` counts from this process's first endpoint. */
bool parts_write_line(int part, const char *text, size_t bytes);

#endif
