/* Each test has a resource to itself, because what a tenant takes here is never given back. */
#include "service/tenants/admission.h"
#include "support/check.h"

#include <stdio.h>

enum {
    BUSY_TENANTS = 32,
    RESERVED = 4
};

/* A connection to a port has no rate, and takes neither a request nor a thread. */
static struct admission admit(int tenant, bool is_decider)
{
    char name[NAME_SIZE];
    snprintf(name, sizeof(name), "tenant-%d", tenant);
    struct admission admission;
    struct error ignored;
    admission_begin_port(name, &admission, &ignored);
    admission_give_back(&admission, RESOURCE_PORT_CONNECTION);
    admission.is_decider = is_decider;
    return admission;
}

static int take_all(int tenant, bool is_decider, enum resource resource)
{
    struct admission admission = admit(tenant, is_decider);
    struct error err;
    int count = 0, rc;
    while ((rc = admission_take(&admission, resource, &err)) == 0)
        count++;
    assert_int_equal(rc, ERR_OVER_QUOTA);
    return count;
}

static void expect_room_after_busy_tenants(enum resource resource, int limit_of_tenant)
{
    assert_int_equal(take_all(0, false, resource), limit_of_tenant);
    for (int tenant = 0; tenant < BUSY_TENANTS; tenant++) {
        take_all(tenant, false, resource);
        take_all(tenant, true, resource);
    }
    assert_int_equal(take_all(BUSY_TENANTS, false, resource), RESERVED);
}

static void busy_tenants_leave_requests_for_the_next(void **state)
{
    expect_room_after_busy_tenants(RESOURCE_REQUEST, 1024);
}

static void busy_tenants_leave_threads_for_the_next(void **state)
{
    expect_room_after_busy_tenants(RESOURCE_THREAD, 256);
}

static void busy_tenants_leave_command_streams_for_the_next(void **state)
{
    expect_room_after_busy_tenants(RESOURCE_COMMAND_STREAM, 256);
}

static void the_reserve_of_port_connections_ends_at_the_capacity(void **state)
{
    int total = 0;
    for (int tenant = 0; tenant < 2 * BUSY_TENANTS; tenant++) {
        int count = take_all(tenant, false, RESOURCE_PORT_CONNECTION);
        if (tenant <= BUSY_TENANTS)
            assert_in_range(count, RESERVED, 128);
        total += count;
    }
    assert_int_equal(total, 640);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_reserve_of_port_connections_ends_at_the_capacity),
        cmocka_unit_test(busy_tenants_leave_command_streams_for_the_next),
        cmocka_unit_test(busy_tenants_leave_threads_for_the_next),
        cmocka_unit_test(busy_tenants_leave_requests_for_the_next),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
