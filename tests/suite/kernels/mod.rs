mod compiling;
mod execution;
mod functions;
mod generated;
mod moves;
mod prebuilt;
mod streams;
mod symbols;
