mod compiling;
mod execution;
mod functions;
mod generated;
mod symbols;
