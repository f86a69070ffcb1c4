#include "services.h"

#include "control/agent.h"
#include "work/print.h"

#include <stdio.h>
#include <string.h>

static void print_hosts(const json_t *hosts)
{
    const json_t *host;
    size_t i;
    printf("Hosts%s\n", json_array_size(hosts) ? "" : ": none");
    json_array_foreach (hosts, i, host)
        printf("  %-24s %-7s %lld GPUs, %lld NICs%s\n", text_at(host, "name"),
               text_at(host, "health"), number_at(host, "gpus"), number_at(host, "nics"),
               json_is_true(json_object_get(host, "agent")) ? "" : " (no agent of its own)");
}

/* Healthy ranks are listed only in a small job. */
static void print_job(const json_t *job)
{
    const json_t *ranks = json_object_get(job, "ranks"), *item;
    size_t i;
    printf("  %s: %s, %zu ranks\n", text_at(job, "name"), text_at(job, "state"),
           json_array_size(ranks));
    json_array_foreach (ranks, i, item) {
        if (json_array_size(ranks) <= 16 || strcmp(text_at(item, "health"), "ok") != 0)
            printf("    rank %-4zu %-7s %s\n", i, text_at(item, "health"), text_at(item, "host"));
    }
    json_array_foreach (json_object_get(job, "channels"), i, item) {
        const json_t *rate = json_object_get(item, "planned_gb_per_s");
        printf("    channel %lld: %lld sources to %lld destinations", number_at(item, "channel"),
               number_at(item, "sources"), number_at(item, "destinations"));
        if (json_is_number(rate))
            printf(", planned at %.4g GB/s for each pair", json_number_value(rate));
        putchar('\n');
    }
}

static int run(const arguments_t *arguments)
{
    service_t service;
    json_t *view;
    const json_t *job;
    size_t i;
    if (!find_service(arguments->texts[OPTION_CONTROLLER], false, &service))
        return EXIT_FAILED;
    const mgi_status_t status =
        mgi_ask_status(&service.location.address, &service.credentials, MGI_HANDSHAKE_MS, &view);
    if (status != MGI_OK) {
        print_note("no status from the controller: %s%s", mgi_last_error(),
                   status == MGI_ERR_PEER ? "; start `mgi controller`, or name one with -c" : "");
        return EXIT_FAILED;
    }
    if (has_option(arguments, OPTION_JSON))
        return print_json(view) ? EXIT_DONE : EXIT_FAILED;
    const json_t *jobs = json_object_get(view, "jobs");
    printf("Controller %s, MGI %s; plans made: %lld, reused: %lld\n",
           mgi_address_format(&service.location.address).text, text_at(view, "version"),
           number_at(view, "plans_made"), number_at(view, "plans_reused"));
    print_hosts(json_object_get(view, "hosts"));
    printf("Jobs%s\n", json_array_size(jobs) ? "" : ": none");
    json_array_foreach (jobs, i, job)
        print_job(job);
    json_decref(view);
    return EXIT_DONE;
}

const command_t command_status = {
    .name = "status",
    .summary = "Show the controller's hosts, jobs and channels, and their health.",
    .details = "",
    .example = "mgi status -c 10.0.0.1:20000 --json",
    .options = OPTION_BIT(OPTION_CONTROLLER),
    .run = run,
};
