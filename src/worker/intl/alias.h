/* The old and the other names of languages, scripts and regions: en-UK is en-GB, and tl is fil. */
#pragma once

#include "worker/intl/tag.h"

/* In a well-formed tag. False if the result does not fit. */
bool aliases_replace(char tag[TAG_SIZE]);
