#include "agree.h"

#include "work/print.h"

#include <stdio.h>
#include <string.h>

bool ranks_agree(const world_t *world, bool ok, uint64_t value, const char *complaint)
{
    const int ranks = mgi_group_rank_count(world->group);
    struct {
        uint64_t ok, value;
    } own = {ok, value}, all[MGI_MAX_ENDPOINTS];
    const mgi_status_t status = mgi_group_all_gather(world->group, &own, sizeof(own), all, 0);
    if (!ok || !succeeded(status))
        return false;
    for (int rank = 0; rank < ranks; rank++) {
        if (!all[rank].ok)
            return print_failure("rank %d has failed, and its message says why", rank);
    }
    for (int rank = 1; rank < ranks; rank++) {
        if (all[rank].value != all[0].value)
            return print_failure("ranks 0 and %d %s", rank, complaint);
    }
    return true;
}

bool ranks_succeeded(const world_t *world, bool ok)
{
    return ranks_agree(world, ok, 0, "");
}

bool ranks_share_options(const world_t *world, const arguments_t *arguments, uint64_t options)
{
    bool ok = true;
    for (option_id_t id = 0; ok && id < OPTION_COUNT; id++) {
        const char *text = arguments->texts[id];
        char complaint[96];
        if (!(options & OPTION_BIT(id)))
            continue;
        snprintf(complaint, sizeof(complaint), "differ in --%s; start every rank alike",
                 option_table[id].name);
        ok = ranks_agree(world, true,
                         text ? mgi_hash_bytes(text, id == OPTION_OUT ? 0 : strlen(text)) : 0,
                         complaint);
    }
    return ok;
}
