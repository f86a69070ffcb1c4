/* A job forms under its name. After that only its secret finds it, and the name is free again. */
#include "control/records.h"

#include <mgi/hash.h>

#include <openssl/crypto.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static mgi_status_t find_job(mgi_registry_t *registry, const char *name, uint64_t launch,
                             const mgi_secret_t *secret, uint32_t size, job_t **job)
{
    for (*job = registry->jobs; *job; *job = (*job)->next) {
        if (strcmp((*job)->name, name) != 0 || (*job)->launch != launch ||
            CRYPTO_memcmp(&(*job)->secret, secret, sizeof(*secret)) != 0)
            continue;
        if ((*job)->size == size)
            return MGI_OK;
        return mgi_fail(
            MGI_ERR_INVALID,
            "job %s has %u ranks, and this one says %u; give all the same MGI_SIZE, and "
            "each job its own MGI_JOB",
            name, (*job)->size, size);
    }
    if (!(*job = calloc(1, sizeof(job_t) + size * sizeof(member_t))))
        return mgi_fail(MGI_ERR_NO_MEMORY, "the controller has no memory for a job");
    snprintf((*job)->name, sizeof((*job)->name), "%s", name);
    (*job)->launch = launch;
    (*job)->secret = *secret;
    (*job)->size = size;
    (*job)->next = registry->jobs;
    registry->jobs = *job;
    return MGI_OK;
}

static void clear_member(member_t *member)
{
    mgi_report_release(member->report);
    json_decref(member->peer_info);
    *member = (member_t){0};
}

static void send_to_ranks(const mgi_registry_t *registry, const job_t *job, mgi_frame_t frame)
{
    for (uint32_t rank = 0; rank < job->size; rank++) {
        if (job->members[rank].client)
            registry->send(job->members[rank].client->context, frame);
    }
}

static mgi_status_t send_rank_list(const mgi_registry_t *registry, job_t *job)
{
    mgi_frame_t frame;
    json_t *peer_infos = json_array();
    for (uint32_t rank = 0; rank < job->size; rank++)
        mgi_json_append(&peer_infos, json_incref(job->members[rank].peer_info));
    const mgi_status_t status = mgi_secret_create(&job->secret);
    MGI_TRY(mgi_frame_of_json(
        MGI_OP_RANK_LIST,
        json_pack("{s:s, s:o}", "secret", job->secret.text, "peer_infos", peer_infos), &frame));
    if (status == MGI_OK)
        send_to_ranks(registry, job, frame);
    free((void *)frame.body);
    return status;
}

static mgi_status_t check_peer_info(const json_t *peer_info)
{
    const json_t *endpoints = NULL;
    if (!json_is_object(peer_info))
        return mgi_fail(MGI_ERR_INVALID, "\"peer_info\" must be an object");
    MGI_TRY(mgi_json_array(peer_info, "endpoints", MGI_REQUIRED, &endpoints));
    if (json_array_size(endpoints) - 1 >= MGI_MAX_ENDPOINTS)
        return mgi_fail(MGI_ERR_INVALID, "a rank has 1 to %d endpoints", MGI_MAX_ENDPOINTS);
    return MGI_OK;
}

mgi_status_t mgi_job_join(mgi_registry_t *registry, mgi_client_t *client, const json_t *request)
{
    const char *name = "", *launch = "", *secret_text = "";
    mgi_secret_t secret = {""};
    uint32_t size = 0, rank = 0;
    json_t *peer_info = json_object_get(request, "peer_info");
    job_t *job;
    if (!client->report || client->job)
        return mgi_fail(MGI_ERR_INVALID, "an agent reports its host, and then joins one job");
    MGI_TRY(mgi_json_text(request, "job", MGI_REQUIRED, &name));
    MGI_TRY(mgi_check_name("the job", name));
    MGI_TRY(mgi_json_text(request, "launch", MGI_OPTIONAL, &launch));
    MGI_TRY(mgi_json_text(request, "secret", MGI_OPTIONAL, &secret_text));
    MGI_TRY(mgi_json_index(request, "size", MGI_REQUIRED, MGI_MAX_RANKS + 1, &size));
    MGI_TRY(mgi_json_index(request, "rank", MGI_REQUIRED, size, &rank));
    MGI_TRY(check_peer_info(peer_info));
    snprintf(secret.text, sizeof(secret.text), "%s", secret_text);
    if (!*secret.text && registry->welcomes && !registry->welcomes(registry->context, name))
        return mgi_fail(MGI_AGAIN, "rank 0 there is not making group %s; check MGI_JOB", name);
    MGI_TRY(find_job(registry, name, mgi_hash_bytes(launch, strlen(launch)), &secret, size, &job));

    member_t *member = &job->members[rank];
    if (member->client && !*secret.text)
        return mgi_fail(MGI_ERR_BUSY,
                        "job %s has a rank %u already, on host %s; give each process its own "
                        "MGI_RANK, and each job its own MGI_JOB",
                        name, rank, member->report->host);
    if (member->client) /* The rank's old connection is dead, but has not timed out yet. */
        member->client->job = NULL;
    job->connected += !member->client;
    job->joined += !member->report;
    clear_member(member);
    *member = (member_t){client, client->report, json_incref(peer_info)};
    client->report->holders++;
    client->job = job;
    client->rank = rank;
    if (job->joined == job->size && !*secret.text)
        return send_rank_list(registry, job);
    mgi_job_deliver(registry, job);
    return MGI_OK;
}

static void free_job(mgi_registry_t *registry, job_t *job)
{
    job_t **link = &registry->jobs;
    while (*link != job)
        link = &(*link)->next;
    *link = job->next;
    for (uint32_t rank = 0; rank < job->size; rank++) {
        if (job->members[rank].client)
            job->members[rank].client->job = NULL;
        clear_member(&job->members[rank]);
    }
    free(job);
}

void mgi_registry_fail_forming(mgi_registry_t *registry, mgi_status_t status)
{
    registry->refusal = mgi_frame_of_error(status, &registry->refusal_body);
    for (mgi_client_t *client = registry->clients; client; client = client->next)
        client->may_not_join |= !client->job;
    for (job_t *job = registry->jobs, *next; job; job = next) {
        next = job->next;
        if (!*job->secret.text) {
            send_to_ranks(registry, job, registry->refusal);
            free_job(registry, job);
        }
    }
}

void mgi_job_leave(mgi_registry_t *registry, mgi_client_t *client)
{
    job_t *job = client->job;
    mgi_job_drop_channel(job, client->rank, MGI_NONE);
    job->members[client->rank].client = NULL;
    if (!*job->secret.text) {
        mgi_text_t missing;
        mgi_error_body_t body;
        mgi_text_clear(&missing);
        for (uint32_t rank = 0; rank < job->size && missing.length < 200; rank++) {
            if (!job->members[rank].report)
                mgi_text_add(&missing, "%srank %u", missing.length ? ", " : "", rank);
        }
        mgi_set_error("rank %u (host %s) was lost, or gave up, while the group waited for %s",
                      client->rank, client->report->host, missing.data);
        send_to_ranks(registry, job, mgi_frame_of_error(MGI_ERR_PEER, &body));
    }
    if (--job->connected == 0 || !*job->secret.text)
        free_job(registry, job);
}
