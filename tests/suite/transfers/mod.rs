mod bulk;
mod damage;
mod handles;
mod limits;
mod parts;
mod speculation;
mod types;
