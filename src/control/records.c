/* Helpers that the registry shares with its jobs and channels. */
#include "control/records.h"

#include <stdlib.h>

void mgi_report_release(report_t *report)
{
    if (!report || --report->holders)
        return;
    mgi_topology_destroy(report->graph);
    free(report);
}

mgi_status_t mgi_registry_send_json(const mgi_registry_t *registry, const mgi_client_t *client,
                                    mgi_opcode_t opcode, json_t *object)
{
    mgi_frame_t frame;
    MGI_TRY(mgi_frame_of_json(opcode, object, &frame));
    registry->send(client->context, frame);
    free((void *)frame.body);
    return MGI_OK;
}
