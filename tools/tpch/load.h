/* Giving each endpoint its share of a table. A call that fails has said why. */
#ifndef MGI_TOOLS_TPCH_LOAD_H
#define MGI_TOOLS_TPCH_LOAD_H

#include "tpch/tables.h"
#include "work/team.h"

/* Rows are dealt out in turns. Every field is checked, wanted or not. */
bool load_file(const team_t *team, table_id_t table, uint32_t wanted, const char *folder,
               mgi_table_t *parts);

bool load_generated(const team_t *team, table_id_t table, uint32_t wanted, double scale,
                    mgi_table_t *parts);

#endif
