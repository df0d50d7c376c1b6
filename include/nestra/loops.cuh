// Loops that spread ragged work over a launch. docs/loops.md is the reference.
#pragma once

#include <nestra/grid.cuh>
#include <nestra/loops/elements.cuh>
#include <nestra/loops/reduce.cuh>
#include <nestra/loops/stage.cuh>
#include <nestra/loops/views.cuh>
