#include "tools/markers.h"

#include <ctype.h>
#include <stdio.h>

#define MARKER_START "[masked: "

struct marker marker_for(struct span name)
{
    char plain[MAX_MARKED_NAME_BYTES + 1] = "";
    for (size_t i = 0; i < MIN(name.len, (size_t)MAX_MARKED_NAME_BYTES); i++) {
        plain[i] = name.data[i];
        if (!isalnum((uint8_t)plain[i]) && plain[i] != '-')
            plain[i] = '_';
    }
    struct marker marker;
    snprintf(marker.text, sizeof(marker.text), MARKER_START "%s]", plain);
    return marker;
}

bool markers_add(json_t *markers, const char *name)
{
    struct marker marker = marker_for(span_of(name));
    return json_object_set_new(markers, marker.text, json_true()) == 0;
}

int markers_check(json_t *markers, const char *arguments, struct error *err)
{
    if (!json_object_size(markers) || !strstr(arguments, MARKER_START))
        return 0;
    const char *marker;
    json_t *unused;
    json_object_foreach(markers, marker, unused) {
        /* A header's name has no fixed case. */
        if (strcasestr(arguments, marker))
            return fail(err, ERR_INVALID,
                        "The call was not made. Its arguments have %s, which is not the real text: "
                        "Cordon put it in place of a credential in an earlier result.",
                        marker);
    }
    return 0;
}
