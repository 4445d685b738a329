#include "shadow/fast_forward.h"

#include "shadow/core/scheduler.h"

// `exits` gets, by address, the number of a block that may lead there.
static bool plant_exits(Machine *machine, Map *exits) {
    TargetThread *lead = lead_thread(machine)->id;
    for (size_t i = 0; i < machine->code->blocks.count; i++) {
        const Block *block = machine->code->blocks.items[i];
        const Module *module = block->address && block->is_known
                                   ? modules_find(machine->modules, lead, block->address)
                                   : NULL;
        if (!module || module->is_system_library)
            continue;
        Effect last = instruction_effect(&block->instructions[block->count - 1]);
        const uint64_t ways[] = {block->end, last.destination};
        for (int k = 0; k < (last.control == CONTROL_BRANCH ? 2 : last.control == CONTROL_CALL);
             k++) {
            if (map_find(&machine->code->visited, ways[k]))
                continue;
            MapValue *source = map_insert(exits, ways[k]);
            if (!source || !target_plant(lead, ways[k]))
                return false;
            source->number = i;
        }
    }
    return true;
}

static bool hand_over(Machine *machine, Error *error) {
    cpu_copy(&running_thread(machine)->cpu, &machine->cpu);
    memory_flush(&machine->memory);
    FOR_EACH (Thread *, thread, &machine->scheduler->threads) {
        Registers registers;
        cpu_export(&thread->cpu, &registers);
        if (!thread->has_ended && !target_set_registers(thread->id, &registers, error))
            return false;
    }
    return true;
}

static bool take_back(Machine *machine, Error *error) {
    memory_distrust(&machine->memory);
    if (!process_adopt_threads(machine, lead_thread(machine)->id, error))
        return false;
    FOR_EACH (Thread *, thread, &machine->scheduler->threads) {
        Registers registers;
        thread->block = NULL;
        thread->has_ended |= !target_get_registers(thread->id, &registers, &(Error){0});
        if (!thread->has_ended)
            process_import(machine, &thread->cpu, &registers);
    }
    machine->scheduler->running = 0;
    machine->requests = 0;
    machine->scheduler->turns_to_alarm = machine->scheduler->alarm_address = 0;
    cpu_copy(&machine->cpu, &lead_thread(machine)->cpu);
    machine->cpu.flags_origin = FLAGS_CONCRETE;
    return true;
}

static bool run_to_exit_of_loop(Machine *machine, const FastForward *forward, const Map *exits,
                                Error *error) {
    for (bool has_arrived = false; !has_arrived;) {
        Stop stop;
        if (!target_run(machine->scheduler->target, &stop, error))
            return false;
        if (stop.kind == STOP_EXITED)
            return error_set(error, ERROR_PROGRAM, "the program has exited from within a loop");
        if (stop.kind != STOP_BREAKPOINT || stop.thread != lead_thread(machine)->id)
            continue;
        Registers registers;
        if (!target_get_registers(stop.thread, &registers, error))
            return false;
        const MapValue *source = map_find(exits, registers.rip);
        has_arrived = source && (source->number >= forward->old_blocks ||
                                 registers.general[STACK_POINTER] >= forward->loop_stack);
    }
    target_remove_breakpoints(lead_thread(machine)->id);
    return true;
}

bool machine_fast_forward(Machine *machine, FastForward *forward, Error *error) {
    Map exits = {0};
    if (forward->old_blocks == 0)
        forward->old_blocks = machine->code->blocks.count;
    bool ok = hand_over(machine, error) &&
              (plant_exits(machine, &exits) || error_no_memory(error)) &&
              run_to_exit_of_loop(machine, forward, &exits, error) && take_back(machine, error);
    map_free(&exits);
    return ok;
}
