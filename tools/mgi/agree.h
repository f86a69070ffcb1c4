/*
 * Checks that a job's processes are doing the same thing. These are collective, and return the same
 * result on every rank. A rank that passes `ok` as false has printed its own error, and the others
 * print that rank's number.
 */
#ifndef MGI_TOOLS_AGREE_H
#define MGI_TOOLS_AGREE_H

#include "command.h"
#include "work/world.h"

/* If values differ, prints "ranks 0 and N" followed by `complaint`. */
bool ranks_agree(const world_t *world, bool ok, uint64_t value, const char *complaint);
bool ranks_succeeded(const world_t *world, bool ok);

/* `options` is a mask of OPTION_BIT. The folder of --out may differ between ranks. */
bool ranks_share_options(const world_t *world, const arguments_t *arguments, uint64_t options);

#endif
