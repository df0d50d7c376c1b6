mod bulk;
mod damage;
mod guesses;
mod handles;
mod limits;
mod parts;
mod types;
