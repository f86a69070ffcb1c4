/*
 * Checks that the processes of a job are doing the same thing. These are collective, and give the
 * same result on every rank. A rank that passes `ok` as false has said why; the others name it.
 */
#ifndef MGI_TOOLS_AGREE_H
#define MGI_TOOLS_AGREE_H

#include "command.h"
#include "work/world.h"

/* If values differ, it says "ranks 0 and N", and then `complaint`. */
bool ranks_agree(const world_t *world, bool ok, uint64_t value, const char *complaint);
bool ranks_succeeded(const world_t *world, bool ok);

/* `options` is a mask of OPTION_BIT. Hosts may give --out different folders. */
bool ranks_share_options(const world_t *world, const arguments_t *arguments, uint64_t options);

#endif
